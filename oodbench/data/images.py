"""One picture, from a file, its bytes or an array, to uint8 pixels of a given size."""

import io
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from oodbench.data.dataset import Indices, Pixels
from oodbench.data.limits import MAX_PIXELS

Raw = str | bytes | NDArray[np.uint8]  # a path, a file's content, or (height, width, 1 or 3) pixels
Shape = tuple[int, int, int]

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels, which is the limit"


class UnreadableImage(Exception):
    """Its text is the cause, without the file's name."""


def pixels_of(raw: Raw, shape: Shape, square_side: int | None = None) -> bytes:
    """The picture, upright and scaled to `shape`, row by row; with `square_side`, its central square."""
    if isinstance(raw, np.ndarray):
        return _scale_array(raw, shape)
    try:
        return _decode(raw, shape, square_side).tobytes()
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("its content is not an image") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise UnreadableImage(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many types on damaged input
        raise UnreadableImage(getattr(error, "strerror", None) or str(error) or repr(error)) from None


def quiet_decoders() -> warnings.catch_warnings:
    """Pillow warns of odd metadata and of large images. The first is harmless, and we check the second."""
    return warnings.catch_warnings(action="ignore")


def _decode(raw: str | bytes, shape: Shape, square_side: int | None) -> Image.Image:
    size = shape[1], shape[0]
    with Image.open(raw if isinstance(raw, str) else io.BytesIO(raw), formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise UnreadableImage(_TOO_LARGE)
        image.draft(None, size)  # a JPEG then decodes at down to an eighth of its size
        image.load()
        if "exif" in image.info:
            ImageOps.exif_transpose(image, in_place=True)
        rgb = _as_rgb(image)
        return _scale(_reduce_central_square(rgb, square_side) if square_side else rgb, size)


def _reduce_central_square(image: Image.Image, side: int) -> Image.Image:
    length = min(image.size)
    if length % side:
        raise UnreadableImage(
            f"it has {image.width} x {image.height} pixels, but its shorter side must be a multiple of {side}"
        )
    left, top = (image.width - length) // 2, (image.height - length) // 2
    return image.crop((left, top, left + length, top + length)).reduce(length // side)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        values, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise UnreadableImage(f"its values lie outside 0 to {white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _scale(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return image if image.size == size else image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)


def _scale_array(array: NDArray[np.uint8], shape: Shape) -> bytes:
    if array.shape == shape:
        return array.tobytes()
    image = _scale(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array), (shape[1], shape[0]))
    return (image.convert("RGB") if shape[2] > array.shape[2] else image).tobytes()


@dataclass(frozen=True, eq=False)
class ScaledPixels:
    """An embedded set at another size."""

    original: Pixels
    side: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.original.shape[0], self.side, self.side, self.original.shape[3]

    def __getitem__(self, indices: Indices) -> NDArray[np.uint8]:
        shape = self.side, self.side, self.shape[3]
        scaled = np.empty((len(indices), *shape), np.uint8)
        for target, image in zip(scaled, self.original[indices], strict=True):
            target[:] = np.frombuffer(_scale_array(image, shape), np.uint8).reshape(shape)
        return scaled
