"""A dataset at a glance: its counts as text, and its grid of cells as a picture."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from tabulate import tabulate

from oodbench.data.dataset import POOL_NAMES, Dataset
from oodbench.data.splits import Split, levels_of, train_size
from oodbench.protocol.hashing import rank

SEEN_COLOUR, UNSEEN_COLOUR, HOLE_COLOUR = (230, 97, 0), (255, 255, 255), (225, 225, 225)
_LONGEST_LABEL = 24
_LARGEST_TILE, _SMALLEST_TILE, _WANTED_SIDE = 96, 16, 2400


def summary(dataset: Dataset) -> list[str]:
    height, width, _ = dataset.image_shape
    grid = f"{len(dataset.categories)} categories x {len(dataset.conditions)} conditions"
    grouping = f"grouped by {dataset.grouped_by}" if dataset.grouped_by else "not grouped"
    lines = [f"{dataset.name}: {len(dataset.ids):,} images of {width} x {height}, {grid}, {grouping}"]
    if dataset.ready_split is None:
        pools = zip(POOL_NAMES, dataset.counts.sum(axis=(1, 2)), strict=True)
        levels = levels_of(dataset).items()
        lines += [
            "pools: " + ", ".join(f"{name} {images:,}" for name, images in pools),
            f"training set: {train_size(dataset):,} images",
            "conditions seen per category: " + ", ".join(f"{name} {seen}" for name, seen in levels),
        ]
    return lines + [f"note: {note}" for note in dataset.notes]


def counts_table(dataset: Dataset, split: Split) -> str:
    """Images per cell, with the seen cells in brackets."""

    def cell(images: int, seen: bool) -> str:
        return f"[{images}]" if seen else str(images or "-")

    rows = [
        [name, *map(cell, counts, seen)]
        for name, counts, seen in zip(dataset.categories, dataset.counts.sum(axis=0), split.seen, strict=True)
    ]
    alignment = ["left"] + ["right"] * len(dataset.conditions)
    table = tabulate(rows, ["", *dataset.conditions], disable_numparse=True, colalign=alignment)
    sizes = ", ".join(f"{name} {len(images):,}" for name, images in split.sets.items())
    return f"{table}\n\n[seen] at diversity {split.diversity}, trial {split.trial}: {sizes}"


def grid_picture(dataset: Dataset, split: Split) -> bytes:
    """A PNG with a row per category and a column per condition. Seen cells are framed."""
    rows, columns = split.seen.shape
    tile = int(np.clip(_WANTED_SIDE // max(rows, columns), _SMALLEST_TILE, _LARGEST_TILE))
    frame = max(2, tile // 20)
    step = tile + 3 * frame
    font = ImageFont.load_default(13)
    categories, conditions = (
        [name[:_LONGEST_LABEL] for name in names] for names in (dataset.categories, dataset.conditions)
    )
    title = f"{dataset.name}, diversity {split.diversity}, trial {split.trial}: seen cells are framed"
    left, widest = (int(max(map(font.getlength, names))) + 12 for names in (categories, conditions))
    upright = widest <= step
    top = 30 + (20 if upright else widest)
    size = max(left + columns * step, int(font.getlength(title)) + 12), top + rows * step
    picture = Image.new("RGB", size, UNSEEN_COLOUR)
    draw = ImageDraw.Draw(picture)
    draw.text((6, 8), title, "black", font)
    for row, name in enumerate(categories):
        draw.text((left - 6, top + (row + 0.5) * step), name, "black", font, "rm")
    for column, name in enumerate(conditions):
        label = Image.new("RGB", (widest, 16), UNSEEN_COLOUR)
        ImageDraw.Draw(label).text((widest / 2, 8), name, "black", font, "mm")
        label = label if upright else label.rotate(90, expand=True)
        picture.paste(
            label, (left + column * step + (step - frame - label.width) // 2, top - label.height - 2)
        )
    examples = _examples(dataset)
    for row in range(rows):
        images = iter(dataset.pixels[examples[row][examples[row] >= 0]])
        for column in range(columns):
            x, y = left + column * step + frame, top + row * step + frame
            if split.seen[row, column]:
                picture.paste(SEEN_COLOUR, (x - frame, y - frame, x + tile + frame, y + tile + frame))
            if examples[row, column] < 0:
                picture.paste(HOLE_COLOUR, (x, y, x + tile, y + tile))
            else:
                picture.paste(_tile(next(images), tile), (x, y))
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def _examples(dataset: Dataset) -> NDArray[np.int64]:
    """An image of each cell, or -1. A row shows one group where it can, so only the condition changes."""
    names, group = np.unique(dataset.groups, return_inverse=True)
    ranks = np.array([rank("example", name) for name in names.tolist()]).argsort().argsort()
    order = np.argsort(ranks[group], kind="stable")
    shape = dataset.usable.shape
    cells, first = np.unique(
        np.ravel_multi_index((dataset.category[order], dataset.condition[order]), shape), return_index=True
    )
    examples = np.full(shape, -1, np.int64)
    examples.flat[cells] = order[first]
    return examples


def _tile(pixels: NDArray[np.uint8], side: int) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return image.resize(
        (side, side), Image.Resampling.NEAREST if side > image.width else Image.Resampling.BOX
    )
