"""Preparation beside a plain Pillow loop: pytest benchmarks/test_preparation.py -m speed

OODBENCH_BENCH_SCALE=0.05 tries the file out on a twentieth of the images.
"""

import io
import os
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.speed

SCALE = float(os.environ.get("OODBENCH_BENCH_SCALE", "1"))
SMALL_JPEGS, LARGE_JPEGS = int(200_000 * SCALE), max(100, int(2_000 * SCALE))

# A fresh process, so that the time includes starting Python and the workers. It prints the number of images,
# and the peak memory of itself and its workers, added up (on Linux; elsewhere 0).
LOAD = """
import multiprocessing, pathlib, re, sys
from oodbench.data.dataset import DataRequest
from oodbench.data.registry import load_dataset

dataset = load_dataset(DataRequest(sys.argv[1], image_size=int(sys.argv[2])))
dataset.pixels[dataset.pool.argsort()[:100]]
processes = ["self", *(child.pid for child in multiprocessing.active_children())]
files = [file for process in processes if (file := pathlib.Path(f"/proc/{process}/status")).exists()]
print(len(dataset.ids), sum(int(re.search(r"VmHWM:\\s*(\\d+)", file.read_text())[1]) for file in files))
"""


def jpegs(images: int, size: tuple[int, int]) -> Iterator[tuple[str, bytes]]:
    """Distinct pictures on a 5 x 5 grid. Each one encoded gives 100, by other brightness and colour steps."""
    random = np.random.default_rng(0)
    for number in range(images):
        if number % 100 == 0:
            shapes = Image.fromarray(random.integers(64, 192, (9, 16, 3), np.uint8)).resize(size)
            grain = random.integers(0, 24, (size[1], size[0], 1), np.uint8)
            encoded = io.BytesIO()
            Image.fromarray(np.asarray(shapes) + grain).save(encoded, "JPEG")
            content = bytearray(encoded.getvalue())
            luma = content.index(b"\xff\xdb")
            chroma = content.index(b"\xff\xdb", luma + 2)
        content[luma + 5], content[chroma + 5] = 4 + number % 10, 4 + number // 10 % 10
        yield f"category{number % 5}/condition{number // 5 % 5}/{number}.jpg", bytes(content)


def write_tar(path: Path, images: int) -> Path:
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, content in jpegs(images, (128, 128)):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def plain_loop(source: Path, side: int, target: Path) -> float:
    """The seconds that the obvious script takes to write the same array, with no labels and no checks."""

    def files() -> Iterator:
        if source.is_dir():
            yield from source.rglob("*.jpg")
        else:
            with tarfile.open(source) as archive:
                yield from map(archive.extractfile, archive)

    start = time.perf_counter()
    with target.open("wb") as output:
        for file in files():
            with Image.open(file) as image:
                output.write(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR).tobytes())
    seconds = time.perf_counter() - start
    target.unlink()
    return seconds


def load(source: Path, side: int, images: int) -> tuple[float, float]:
    """Seconds and peak GB. The first call on a source prepares it, and later ones open it."""
    environment = os.environ | {"OODBENCH_CACHE": str(source.parent / "cache")}
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", LOAD, str(source), str(side)], env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    assert done.returncode == 0, done.stderr
    kept, kibibytes = map(int, done.stdout.split())
    assert kept == images
    return seconds, kibibytes * 1024 / 1e9


def compare(benchmark, source: Path, side: int, images: int) -> dict[str, float]:
    seconds, peak = benchmark.pedantic(load, (source, side, images), rounds=1)
    plain = plain_loop(source, side, source.parent / "plain.bin")
    opening = min(load(source, side, images)[0] for _ in range(3))
    assert peak < 2
    return {
        "seconds": seconds,
        "plain loop, seconds": plain,
        "speed-up": plain / seconds,
        "peak GB": peak,
        "opening, seconds": opening,
    }


def test_a_tar_of_small_jpegs(benchmark, report, tmp_path):
    figures = compare(benchmark, write_tar(tmp_path / "all.tar", SMALL_JPEGS), 32, SMALL_JPEGS)
    tenth, _ = load(write_tar(tmp_path / "tenth.tar", SMALL_JPEGS // 10), 32, SMALL_JPEGS // 10)
    figures["time against a tenth of the files"] = figures["seconds"] / tenth
    report(figures)


def test_a_folder_of_full_hd_jpegs(benchmark, report, tmp_path):
    for name, content in jpegs(LARGE_JPEGS, (1920, 1080)):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).write_bytes(content)
    report(compare(benchmark, tmp_path / "images", 224, LARGE_JPEGS))
