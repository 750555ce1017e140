"""Small sets of images on disk, whose pixels say which image they are."""

import io
import os
import tarfile
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oodbench.data.dataset import DataRequest, Dataset
from oodbench.data.registry import load_dataset

CATEGORIES, CONDITIONS = ("ant", "bee", "cat"), ("dawn", "noon", "dusk")


def colour(number: int) -> tuple[int, int, int]:
    return number % 256, number // 256 % 256, number // 65536


def png(number: int) -> bytes:
    content = io.BytesIO()
    Image.new("RGB", (4, 3), colour(number)).save(content, "PNG")
    return content.getvalue()


def numbered(names: Iterable[str]) -> dict[str, bytes]:
    return {name: png(number) for number, name in enumerate(names)}


def grid(name="{}/{}/{}.png", categories=CATEGORIES, conditions=CONDITIONS, each=5) -> dict[str, bytes]:
    return numbered(name.format(*cell) for cell in product(categories, conditions, range(each)))


def write_folder(root: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def write_tar(path: Path, files: dict[str, bytes]) -> Path:
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def load(source, **options) -> Dataset:
    return load_dataset(DataRequest(str(source), **options))


def labels(dataset: Dataset) -> dict[str, tuple[str, str]]:
    columns = zip(dataset.ids.tolist(), dataset.category, dataset.condition, strict=True)
    return {name: (dataset.categories[row], dataset.conditions[column]) for name, row, column in columns}


def image(dataset: Dataset, name: str) -> np.ndarray:
    return dataset.pixels[np.flatnonzero(dataset.ids == name)][0]


def notes(dataset: Dataset) -> str:
    return "\n".join(dataset.notes)


_REAL_DATA = os.environ.get("OODBENCH_DATA")


def real_data(name: str) -> Path:
    if not _REAL_DATA or not (Path(_REAL_DATA) / name).exists():
        pytest.skip(f"needs $OODBENCH_DATA/{name}")
    return Path(_REAL_DATA) / name


def kth_manifest(folder: Path) -> Path:
    """KTH-TIPS by light, grouped so that one pose at one scale stays in one pool."""
    rows = ["path,category,condition,group"]
    for file in real_data("kth-tips").rglob("*_col.png"):
        _, scale, _, number, _ = file.stem.split("_")
        pose, light = divmod(int(number) - 1, 3)
        rows.append(f"{file.absolute()},{file.parent.name},{light},{file.parent.name}-{scale}-{pose}")
    (folder / "kth-tips.csv").write_text("\n".join(rows))
    return folder / "kth-tips.csv"


ILAB_CATEGORIES = ("bus", "car", "heli", "monster", "plane", "tank")
ILAB_ROTATIONS = ("r01", "r02", "r03", "r04", "r06", "r07")


def ilab_files(backgrounds: int) -> dict[str, bytes]:
    name = "iLab-2M/home2/toy/iLab2M/train_img/{0}-i0001-b{2:04}-c00-{1}-l0-f2.jpg"
    return grid(name, ILAB_CATEGORIES, ILAB_ROTATIONS, backgrounds)


Y = np.array([(row, column) for row in range(3) for column in range(3) for _ in range(5)])
X = np.random.default_rng(0).integers(0, 256, (45, 10, 12, 3), np.uint8)


def write_ready_split(folder, x=X):
    folder.mkdir()
    seen = np.flatnonzero(Y[:, 0] != Y[:, 1])
    parts = {
        "tr": seen[seen % 5 > 0][::-1],
        "val": seen[seen % 5 == 0],
        "te": np.flatnonzero(Y[:, 0] == Y[:, 1]),
    }
    for part, rows in parts.items():
        np.save(folder / f"{part}_x.npy", x[rows])
        np.save(folder / f"{part}_y.npy", Y[rows])
    return list(parts.values())
