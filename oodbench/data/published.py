"""The built-in datasets whose images are not embedded. Each has a card under datasets/."""

import hashlib
import re
from functools import cache
from typing import Literal

from oodbench.data.dataset import Sizes
from oodbench.data.declaration import OWN_PAPER_PLAN, Declaration, Labels, OfficialArchive, Plan

_ILAB_NAME = re.compile(r"([a-z0-9]+)-i(\d+)-b(\d+)-c\d+-(r\d+)-l\d+-f\d+\.jpg")
_ILAB_CATEGORIES = {"bus", "car", "heli", "monster", "plane", "tank"}
_ILAB_ROTATIONS = {"r01", "r02", "r03", "r04", "r06", "r07"}
_ETH_NAME = re.compile(r"([a-z]+)(\d+)-(\d{3})-(\d{3})(-map)?\.png")
_ALOI_VIEW_NAME = re.compile(r"(\d+)_r(\d+)\.png")
_ALOI_LIGHT_NAME = re.compile(r"(\d+)_(l[1-8])c[1-3]\.png")
_ALOI_URL = "http://aloi.science.uva.nl/tars/"
_ALOI_SIDE = 48


def _ilab_labels(name: str) -> Labels | Literal[False] | None:
    if not (match := _ILAB_NAME.fullmatch(name.lower())):
        return None
    category, instance, background, rotation = match.groups()
    if category not in _ILAB_CATEGORIES or rotation not in _ILAB_ROTATIONS:
        return False
    # Instance numbers that are equal modulo 200 appear to be augmented copies of one toy.
    return category, rotation, f"{category}-i{int(instance) % 200:03}-b{background}"


def _eth_labels(name: str) -> Labels | Literal[False] | None:
    if not (match := _ETH_NAME.fullmatch(name.lower())):
        return None
    category, number, polar_angle, azimuth, mask = match.groups()
    if mask or int(polar_angle) == 0:  # the view from straight above has no azimuth
        return False
    return category, _format_sector(int(azimuth)), category + number


def _format_sector(azimuth: int) -> str:
    start = azimuth // 45 * 45
    return f"{start}-{start + 44}"


@cache
def select_aloi_objects(count: int) -> frozenset[str]:
    """The first `count` of ALOI's objects 1 to 1000, ordered by the SHA-256 of `aloi/<number>`."""
    numbers = sorted(range(1, 1001), key=lambda number: hashlib.sha256(b"aloi/%d" % number).digest())
    return frozenset(map(str, numbers[:count]))


def _parse_aloi_view(name: str) -> Labels | Literal[False] | None:
    if not (match := _ALOI_VIEW_NAME.fullmatch(name.lower())):
        return None
    return match[1] in select_aloi_objects(100) and (match[1], _format_sector(int(match[2])), "")


def _parse_aloi_light(name: str) -> Labels | Literal[False] | None:
    if not (match := _ALOI_LIGHT_NAME.fullmatch(name.lower())):
        return None
    return match[1] in select_aloi_objects(200) and (match[1], match[2], "")


ILAB = Declaration(
    "ilab-orientations",
    paper=Plan(64, Sizes(18000, 8000, 8000, batch=256, rate=1e-3)),
    levels={"low": 2, "medium": 3, "high": 5},
    grouped_by="toy on one background",
    grid=(6, 6),
    labeller=_ilab_labels,
    example="bus-i3606-b0061-c00-r02-l0-f2.jpg",
    trimmed=True,
    folder="ilab",
    download="http://ilab.usc.edu/ilab2m/iLab-2M.tar.gz",
)
CARSCG = Declaration(
    "carscg-orientations",
    paper=Plan(224, Sizes(3400, 450, 800, rate=1e-4)),
    levels={"low": 2, "medium": 5, "high": 9},
    grid=(10, 10),
    images_per_cell=450,
    folder="carscg",
    download="CarsCG from http://dataset.jp.fujitsu.com/data/carscg/index.html",
)
MISCGOODS = Declaration(
    "miscgoods-illuminations",
    paper=Plan(224, Sizes(800, 200, 400, rate=1e-4)),
    levels={"low": 2, "medium": 3, "high": 4},
    shares=(0.4, 0.2, 0.4),
    grid=(5, 5),
    images_per_cell=200,
    takes_goods=True,
    folder="daiso10",
    download="DAISO-10 from http://dataset.jp.fujitsu.com/data/daiso10/index.html",
)
ETH80 = Declaration(
    "eth80-orientations",
    levels={"low": 2, "medium": 4, "high": 7},
    grouped_by="physical object",
    grid=(8, 8),
    labeller=_eth_labels,
    example="apple1-090-045.png",
    folder="eth-80",
    download="ETH-80 (eth80-cropped256) by Leibe and Schiele",
)
ALOI_ORIENTATIONS = Declaration(
    "aloi-orientations",
    paper=Plan(_ALOI_SIDE, OWN_PAPER_PLAN.sizes),
    levels={"low": 2, "medium": 4, "high": 7},
    grid=(100, 8),
    images_per_cell=9,
    labeller=_parse_aloi_view,
    example="9_r45.png",
    folder="aloi",
    download="ALOI's viewing directions (aloi_red4_view.tar)",
    archive=OfficialArchive(
        f"{_ALOI_URL}aloi_red4_view.tar", "md5:ca29f342bb0c1fa4788e9f76f591ec59", "aloi*_view*"
    ),
    square_side=_ALOI_SIDE,
)
ALOI_ILLUMINATIONS = Declaration(
    "aloi-illuminations",
    paper=Plan(_ALOI_SIDE, OWN_PAPER_PLAN.sizes),
    levels={"low": 2},  # a cell has one training image, so a higher diversity would leave seen cells empty
    grid=(200, 8),
    images_per_cell=3,
    labeller=_parse_aloi_light,
    example="9_l1c2.png",
    folder="aloi",
    download="ALOI's illumination directions (aloi_red4_ill.tar)",
    archive=OfficialArchive(
        f"{_ALOI_URL}aloi_red4_ill.tar", "md5:0f72c3acf66908e61b6f8d5bf5981193", "aloi*_ill*"
    ),
    square_side=_ALOI_SIDE,
)
PUBLISHED = {
    declaration.name: declaration
    for declaration in (ILAB, CARSCG, MISCGOODS, ETH80, ALOI_ORIENTATIONS, ALOI_ILLUMINATIONS)
}
