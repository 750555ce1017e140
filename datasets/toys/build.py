"""Render the embedded toy sets and their previews: python datasets/toys/build.py [--only NAME]"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from draws import Draw
from PIL import Image
from scenes import Light, render, stage
from shapes import OBJECTS, VEHICLES, Toy

ROOT = Path(__file__).resolve().parents[2]
TOYS = 200  # per category


@dataclass(frozen=True)
class Condition:
    azimuth: float  # of the camera, in degrees left of the toy's front
    light: Light


@dataclass(frozen=True)
class Recipe:
    """One set: every shape, as TOYS toys, in every condition."""

    name: str
    shapes: Sequence[Callable[[Draw], Toy]]
    conditions: Mapping[str, Condition]
    turn: float  # each toy is turned by up to this many degrees either way, the same in every condition
    ambient: float  # the share of the light that also reaches the shadows


STUDIO = Light(35, 55, (1.25, 1.25, 1.25))
LIGHTS = {
    "white-top": Light(0, 80, (1.2, 1.2, 1.2)),
    "amber-left": Light(-85, 30, (1.9, 1.1, 0.4)),
    "blue-right": Light(85, 30, (0.5, 0.9, 2.0)),
    "green-front": Light(-20, 25, (0.6, 1.4, 0.6)),
    "pink-back": Light(160, 40, (1.8, 0.7, 1.4)),
}
# Half a turn only: a vehicle seen from opposite sides looks so alike that an unseen side would be no test.
ORIENTATIONS = {f"{azimuth:03}": Condition(azimuth, STUDIO) for azimuth in range(15, 180, 30)}
ILLUMINATIONS = {name: Condition(90, light) for name, light in LIGHTS.items()}
RECIPES = (
    Recipe("toys-orientations", VEHICLES, ORIENTATIONS, turn=6, ambient=0.3),
    Recipe("toys-illuminations", OBJECTS, ILLUMINATIONS, turn=180, ambient=0.15),
)


def render_toy(recipe: Recipe, shape: Callable[[Draw], Toy], number: int) -> np.ndarray:
    """One toy in every condition: uint8 (conditions, 32, 32, 3)."""
    draw = Draw(f"{recipe.name}/{shape.__name__}/{number}")
    meshes = stage(shape(draw), draw, recipe.ambient)
    turn = draw("turn", -recipe.turn, recipe.turn)
    return np.stack([render(meshes, draw, c.azimuth + turn, c.light) for c in recipe.conditions.values()])


def preview(images: np.ndarray) -> Image.Image:
    """A row per category and a column per condition, with another toy in each cell, at twice the size."""
    rows = [np.hstack([toys[i, i] for i in range(images.shape[2])]) for toys in images]
    return Image.fromarray(np.vstack(rows).repeat(2, axis=0).repeat(2, axis=1))


def build(recipe: Recipe) -> Path:
    images = np.array([[render_toy(recipe, shape, i) for i in range(TOYS)] for shape in recipe.shapes])
    categories = [shape.__name__ for shape in recipe.shapes]
    path = ROOT / "oodbench" / "data" / "embedded" / f"{recipe.name}.npz"
    np.savez_compressed(path, images=images, categories=categories, conditions=list(recipe.conditions))
    preview(images).save(ROOT / "datasets" / recipe.name / "preview.png", optimize=True)
    return path


def main() -> None:
    recipes = {recipe.name: recipe for recipe in RECIPES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=recipes, help="render this set alone")
    only = parser.parse_args().only
    for recipe in [recipes[only]] if only else RECIPES:
        path = build(recipe)
        print(f"{path.relative_to(ROOT)}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
