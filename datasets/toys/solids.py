"""Triangle meshes to assemble toys from. x points forward, y left and z up; the ground is z = 0."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SIDES = 16  # of a round solid; more cannot be seen at 32 pixels


@dataclass(frozen=True)
class Solid:
    """A set of triangles, of shape (triangles, 3 corners, xyz)."""

    triangles: np.ndarray

    def __add__(self, other: "Solid") -> "Solid":
        return Solid(np.concatenate([self.triangles, other.triangles]))

    def at(self, x: float, y: float, z: float) -> "Solid":
        return Solid(self.triangles + np.array([x, y, z]))

    def scaled(self, x: float, y: float, z: float) -> "Solid":
        return Solid(self.triangles * np.array([x, y, z]))

    def turned(self, axis: str, degrees: float) -> "Solid":
        """Rotate about an axis through the origin, by the right-hand rule."""
        i, j = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis]
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        rotation = np.eye(3)
        rotation[[i, i, j, j], [i, j, i, j]] = cos, -sin, sin, cos
        return Solid(self.triangles @ rotation.T)

    def paired(self) -> "Solid":
        """The solid and its mirror image, left to right."""
        return self + Solid(self.scaled(1, -1, 1).triangles[:, ::-1])

    def ringed(self, count: int) -> "Solid":
        """Copies spread evenly around the z axis."""
        return Solid(np.concatenate([self.turned("z", 360 * i / count).triangles for i in range(count)]))


def lathe(profile: Sequence[tuple[float, float]], sides: int = SIDES) -> Solid:
    """Sweep (radius, z) points around the z axis. The outside is on the right as one walks the profile."""
    radius, z = np.array(profile, dtype=float).T[:, :, None]
    angle = 2 * np.pi * (np.arange(sides + 1) + 0.5) / sides
    grid = np.stack(np.broadcast_arrays(radius * np.cos(angle), radius * np.sin(angle), z), axis=-1)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return Solid(np.stack([a, b, c, a, c, d], axis=-2).reshape(-1, 3, 3))


def box(length: float, width: float, height: float, taper: float = 1) -> Solid:
    """A box that stands on the origin, with its top `taper` times the size of its base."""
    corner = 0.5**0.5
    return lathe([(0, 0), (corner, 0), (corner * taper, 1), (0, 1)], sides=4).scaled(length, width, height)


def rod(radius: float, height: float, taper: float = 1) -> Solid:
    """A cylinder or cone that stands on the origin."""
    return lathe([(0, 0), (radius, 0), (radius * taper, height), (0, height)])


def egg(x: float, y: float, z: float) -> Solid:
    """An ellipsoid with these radii, centred on the origin."""
    return lathe([(np.sin(a), -np.cos(a)) for a in np.linspace(0, np.pi, 9)]).scaled(x, y, z)


def hoop(radius: float, thickness: float) -> Solid:
    """A torus around the z axis."""
    angles = np.linspace(0, 2 * np.pi, 7)
    return lathe([(radius + thickness * np.cos(a), thickness * np.sin(a)) for a in angles])
