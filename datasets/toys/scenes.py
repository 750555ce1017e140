"""Paint a toy, stand it on a plain ground and render it under one light."""

import colorsys
from dataclasses import dataclass

import mitsuba as mi
import numpy as np
from draws import Draw
from shapes import Toy
from solids import Solid, box

mi.set_variant("scalar_rgb")

SIZE = 32
SAMPLES = 16  # per pixel; they only smooth edges, as the lighting has no noise
DISTANCE = 7.0

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Light:
    """A distant lamp. Its azimuth is in degrees from the camera's, so 0 is frontal and 180 is backlight."""

    azimuth: float
    elevation: float
    colour: Colour


def direction(azimuth: float, elevation: float) -> np.ndarray:
    a, e = np.radians([azimuth, elevation])
    return np.array([np.cos(a) * np.cos(e), np.sin(a) * np.cos(e), np.sin(e)])


def paint(draw: Draw, part: str, saturation: tuple[float, float], value: tuple[float, float]) -> Colour:
    """A reflectance of any hue."""
    hue = draw(f"{part}/hue", 0, 1)
    return colorsys.hsv_to_rgb(hue, draw(f"{part}/saturation", *saturation), draw(f"{part}/value", *value))


def rgb(colour: Colour, scale: float) -> dict[str, object]:
    return {"type": "rgb", "value": [scale * channel for channel in colour]}


def mesh(solid: Solid, colour: Colour, ambient: float) -> mi.Mesh:
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict({"type": "diffuse", "reflectance": rgb(colour, 1 - ambient)})
    # Surfaces glow in place of ambient light. Sampling a sky would add noise, which does not compress.
    glow = {"type": "area", "radiance": rgb(colour, ambient), "sampling_weight": 0}
    properties["emitter"] = mi.load_dict(glow)
    count = len(solid.triangles)
    shape = mi.Mesh("part", 3 * count, count, props=properties)
    buffers = mi.traverse(shape)
    buffers["vertex_positions"] = solid.triangles.astype(np.float32).ravel()
    buffers["faces"] = np.arange(3 * count, dtype=np.uint32)
    buffers.update()
    return shape


def stage(toy: Toy, draw: Draw, ambient: float) -> dict[str, mi.Mesh]:
    """The painted toy and its ground, which stay the same in every condition."""
    return {
        "body": mesh(toy.body, paint(draw, "body", (0.3, 0.9), (0.65, 0.95)), ambient),
        "trim": mesh(toy.trim, paint(draw, "trim", (0.0, 0.6), (0.01, 0.04)), ambient),
        "ground": mesh(
            box(200, 200, 1).at(0, 0, -1), paint(draw, "ground", (0.0, 0.3), (0.14, 0.28)), ambient
        ),
    }


def camera(draw: Draw, azimuth: float) -> dict[str, object]:
    target = np.array([0, 0, 0.55]) + draw("camera/right", -0.1, 0.1) * direction(azimuth + 90, 0)
    target[2] += draw("camera/up", -0.1, 0.1)
    origin = target + DISTANCE * direction(azimuth, draw("camera/elevation", 22, 34))
    return {
        "type": "perspective",
        "fov": draw("camera/fov", 20, 23),
        "to_world": mi.ScalarTransform4f().look_at(origin.tolist(), target.tolist(), [0, 0, 1]),
        "sampler": {"type": "multijitter", "sample_count": SAMPLES},
        "film": {"type": "hdrfilm", "width": SIZE, "height": SIZE, "rfilter": {"type": "box"}},
    }


def render(meshes: dict[str, mi.Mesh], draw: Draw, azimuth: float, light: Light) -> np.ndarray:
    """A uint8 image (SIZE, SIZE, 3), seen from `azimuth` degrees left of the toy's front."""
    lamp = {
        "type": "directional",
        "direction": (-direction(azimuth + light.azimuth, light.elevation)).tolist(),
        "irradiance": np.pi,
    }
    integrator = {"type": "direct", "bsdf_samples": 0, "block_size": SIZE}
    parts = {"camera": camera(draw, azimuth), "lamp": lamp, "integrator": integrator, **meshes}
    scene = mi.load_dict({"type": "scene", **parts}, parallel=False)
    radiance = np.array(mi.render(scene)) * light.colour  # the lamp's colour tints the ambient light too
    return np.rint(255 * radiance.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
