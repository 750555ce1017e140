import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from sample_sets import grid, image, load, png, write_folder

from oodbench.errors import UsageError


def encoded(picture, kind, **options):
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return content.getvalue()


def prepared(tmp_path, name, content):
    return image(
        load(write_folder(tmp_path / "set", grid() | {f"ant/dawn/{name}": content})), f"ant/dawn/{name}"
    )


def palette():
    picture = Image.new("P", (50, 20), 1)
    picture.putpalette([0, 0, 0, 10, 200, 30])
    return picture


SIXTEEN_BIT = Image.fromarray(np.full((9, 70), 100 * 257, np.uint16))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("grey.JPG", encoded(Image.new("L", (300, 200), 90), "JPEG"), (90, 90, 90)),
        ("palette.gif", encoded(palette(), "GIF"), (10, 200, 30)),
        ("clear.png", encoded(palette(), "PNG", transparency=1), (255, 255, 255)),
        ("rgba.png", encoded(Image.new("RGBA", (7, 7), (255, 0, 0, 51)), "PNG"), (255, 204, 204)),
        ("cmyk.jpeg", encoded(Image.new("CMYK", (99, 64), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        ("deep.png", encoded(SIXTEEN_BIT, "PNG"), (100, 100, 100)),
        ("deep.TIF", encoded(SIXTEEN_BIT, "TIFF"), (100, 100, 100)),
        ("deep.pgm", encoded(SIXTEEN_BIT, "PPM"), (100, 100, 100)),
        ("float.tiff", encoded(Image.new("F", (5, 5), 0.4), "TIFF"), (102, 102, 102)),
        ("bits.bmp", encoded(Image.new("1", (40, 40), 1), "BMP"), (255, 255, 255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_image_keeps_its_colour(tmp_path, name, content, expected):
    assert np.abs(prepared(tmp_path, name, content).astype(int) - expected).max() <= 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photo_is_turned_upright(tmp_path, kind):
    stored = Image.new("RGB", (160, 80))
    stored.paste("white", (0, 0, 80, 80))
    exif = Image.Exif()
    exif[0x0112] = 6  # shown a quarter turn clockwise, so the stored left half is the top
    pixels = prepared(tmp_path, f"photo.{kind}", encoded(stored, kind, exif=exif))
    assert pixels[:12].min() > 240
    assert pixels[20:].max() < 15


def test_all_corrupt_images_are_named_at_once(tmp_path, cache):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    bad = {
        "ant/dawn/cut.jpg": encoded(noise, "JPEG")[:1500],
        "bee/noon/page.png": b"<html>",
        "cat/dusk/e.png": b"",
    }
    with pytest.raises(UsageError, match=r"(?s)3 images.*cut.jpg: .*truncated.*page.png: .*e.png.*remove"):
        load(write_folder(tmp_path / "set", grid() | bad))
    assert not list(cache.rglob("pixels.bin"))


@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_an_image_with_too_many_pixels_is_refused_from_its_header(tmp_path, side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    content = png(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(0)[33:]
    with pytest.raises(UsageError, match=r"huge\.png: it has over 80,000,000 pixels"):
        prepared(tmp_path, "huge.png", content)
