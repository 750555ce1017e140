"""The toys: one function per category, from a toy's draws to its parts. Each is about two units across."""

from dataclasses import dataclass

from draws import Draw
from solids import Solid, box, egg, hoop, lathe, rod


@dataclass(frozen=True)
class Toy:
    """A toy's parts, by paint. The scene chooses the paints, without knowing the category."""

    body: Solid
    trim: Solid


def axle(x: float, track: float, radius: float, width: float = 0.16) -> Solid:
    """Two wheels on the ground, whose outer faces are `track` apart."""
    return rod(radius, width).turned("x", 90).at(x, track / 2, radius).paired()


def bus(draw: Draw) -> Toy:
    length, width, height = draw("length", 1.9, 2.2), draw("width", 0.7, 0.85), draw("height", 0.85, 1.05)
    body = box(length, width, height).at(0, 0, 0.15)
    trim = axle(0.3 * length, width + 0.08, 0.19) + axle(-0.3 * length, width + 0.08, 0.19)
    trim += box(length + 0.02, 0.75 * width, 0.3).at(0, 0, height - 0.3)
    for place in (-0.36, -0.12, 0.12, 0.36):
        trim += box(0.16 * length, width + 0.02, 0.3).at(place * length, 0, height - 0.3)
    return Toy(body, trim)


def car(draw: Draw) -> Toy:
    length, width, height = draw("length", 1.7, 2.0), draw("width", 0.8, 0.95), draw("height", 0.26, 0.36)
    cabin, setback = draw("cabin", 0.5, 0.6) * length, draw("setback", 0.05, 0.2)
    body = box(length, width, height, taper=0.94).at(0, 0, 0.14)
    body += box(0.7 * cabin, 0.65 * width, 0.05).at(-setback, 0, height + 0.44)
    trim = box(cabin, 0.9 * width, 0.3, taper=0.7).at(-setback, 0, height + 0.14)
    trim += axle(0.3 * length, width + 0.08, 0.2) + axle(-0.3 * length, width + 0.08, 0.2)
    return Toy(body, trim)


def tank(draw: Draw) -> Toy:
    length, width, turret = draw("length", 1.5, 1.75), draw("width", 1.05, 1.25), draw("turret", 0.33, 0.42)
    body = box(length, width - 0.45, 0.4, taper=0.9).at(0, 0, 0.12)
    body += rod(turret, 0.34, taper=0.8).at(-0.1, 0, 0.5)
    body += rod(0.075, draw("barrel", 1.15, 1.35)).turned("y", draw("aim", 68, 82)).at(-0.1, 0, 0.62)
    trim = box(length - 0.3, 0.28, 0.42).at(0, width / 2 - 0.14, 0).paired()
    trim += axle(length / 2 - 0.15, width, 0.21, width=0.28) + axle(
        0.15 - length / 2, width, 0.21, width=0.28
    )
    return Toy(body, trim + rod(0.14, 0.06).at(-0.1, 0, 0.84))


def tractor(draw: Draw) -> Toy:
    wheel, track, roof = draw("wheel", 0.46, 0.56), draw("track", 1.1, 1.3), draw("roof", 1.2, 1.4)
    bonnet = draw("bonnet", 1.35, 1.6)
    body = box(bonnet, 0.5, 0.42).at(0.1, 0, 0.35) + box(0.7, 0.7, 0.07).at(-0.4, 0, roof)
    body += box(0.07, 0.07, roof - 0.7).at(0.27, 0.27, 0.7).ringed(4).at(-0.4, 0, 0)
    body += axle(-0.45, track + 0.04, 0.2).at(0, 0, wheel - 0.2)
    trim = axle(-0.45, track, wheel, width=0.28) + axle(bonnet / 2 - 0.1, 0.9, 0.26)
    return Toy(body, trim + rod(0.06, 0.45).at(0.55, 0.1, 0.75))


def truck(draw: Draw) -> Toy:
    length, width, cab = draw("length", 1.9, 2.2), draw("width", 0.75, 0.9), draw("cab", 0.6, 0.75)
    nose = length / 2 - 0.27
    body = box(0.54, width, cab).at(nose, 0, 0.2)
    body += box(length - 0.66, width, draw("load", 0.65, 0.9)).at(-0.33, 0, 0.36)
    trim = box(length - 0.1, width - 0.2, 0.16).at(0, 0, 0.2)
    trim += box(0.56, 0.75 * width, 0.28).at(nose, 0, cab - 0.18)
    trim += box(0.32, width + 0.02, 0.28).at(nose, 0, cab - 0.18)
    return Toy(body, trim + axle(nose, width + 0.08, 0.21) + axle(-0.3 * length, width + 0.08, 0.21))


def van(draw: Draw) -> Toy:
    length, width, height = draw("length", 1.75, 2.05), draw("width", 0.75, 0.9), draw("height", 0.72, 0.9)
    bonnet = draw("bonnet", 0.35, 0.5)
    body = box(length, width, 0.4).at(0, 0, 0.15) + box(length - bonnet, width, height).at(
        -bonnet / 2, 0, 0.15
    )
    trim = box(length - bonnet + 0.02, 0.75 * width, 0.26).at(-bonnet / 2, 0, height - 0.22)
    trim += box(0.34, width + 0.02, 0.26).at(length / 2 - bonnet - 0.27, 0, height - 0.22)
    return Toy(body, trim + axle(0.3 * length, width + 0.08, 0.2) + axle(-0.3 * length, width + 0.08, 0.2))


def basket(draw: Draw) -> Toy:
    radius, height = draw("radius", 0.75, 0.9), draw("height", 0.7, 0.95)
    bars = rod(0.05, height).turned("y", 12).at(radius - 0.21 * height, 0, 0)
    body = bars.ringed(int(draw("bars", 10, 14))) + rod(radius - 0.21 * height, 0.06)
    return Toy(body, hoop(radius, 0.07).at(0, 0, height))


def bottle(draw: Draw) -> Toy:
    radius, shoulder, neck = draw("radius", 0.32, 0.44), draw("shoulder", 0.85, 1.1), draw("neck", 0.11, 0.15)
    top = shoulder + draw("top", 0.65, 0.8)
    body = lathe([(0, 0), (radius, 0), (radius, shoulder), (neck, shoulder + 0.3), (neck, top)])
    return Toy(body, rod(neck + 0.03, 0.16).at(0, 0, top) + rod(radius + 0.01, 0.35).at(0, 0, 0.3))


def duck(draw: Draw) -> Toy:
    length, girth, head = draw("length", 0.7, 0.85), draw("girth", 0.45, 0.55), draw("head", 0.3, 0.37)
    x, z = 0.55 * length, draw("neck", 1.0, 1.15)
    body = egg(length, girth, 0.42).at(0, 0, 0.4) + egg(head, head, head).at(x, 0, z)
    body += rod(0.25, 0.55, taper=0.1).turned("y", -50).at(0.25 - length, 0, 0.48)
    trim = egg(0.26, 0.17, 0.08).at(x + head + 0.05, 0, z - 0.05)
    return Toy(body, trim + egg(0.38, 0.1, 0.2).at(-0.1, girth - 0.05, 0.5).paired())


def mug(draw: Draw) -> Toy:
    radius, height = draw("radius", 0.52, 0.66), draw("height", 0.95, 1.25)
    foot, wall = radius * draw("foot", 0.8, 1), 0.09
    rim = [(radius, height), (radius - wall, height)]
    body = lathe([(0, 0), (foot, 0), *rim, (foot - wall, wall), (0, wall)])
    return Toy(body, hoop(draw("handle", 0.27, 0.33), 0.08).turned("x", 90).at(radius + 0.17, 0, height / 2))


def plant(draw: Draw) -> Toy:
    pot, leaf = draw("pot", 0.45, 0.6), draw("leaf", 0.5, 0.62)
    blade = egg(0.05, 0.12, leaf).at(0, 0, leaf)
    outer = blade.turned("y", draw("droop", 50, 65)).ringed(int(draw("leaves", 5, 8)))
    inner = blade.turned("y", 20).ringed(3).turned("z", draw("twist", 0, 120))
    return Toy((outer + inner).at(0, 0, pot - 0.05), rod(0.27, pot, taper=1.35))


VEHICLES = (bus, car, tank, tractor, truck, van)
OBJECTS = (basket, bottle, duck, mug, plant)
