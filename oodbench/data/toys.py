"""The two embedded sets of rendered toys. The scripts in datasets/toys made their pixels."""

from pathlib import Path

import numpy as np

from oodbench.data.dataset import DataRequest, Dataset, Sizes, array_digest
from oodbench.data.pools import assign_pools

FOLDER = Path(__file__).parent / "embedded"
GRIDS = {"toys-orientations": (6, 6), "toys-illuminations": (5, 5)}
SHARES = (0.5, 0.2, 0.3)
SIZES = Sizes(1800, 1080, 1080, train_is_limit=True)


def load(request: DataRequest) -> Dataset:
    with np.load(FOLDER / f"{request.source}.npz") as stored:
        images = stored["images"]  # (categories, toys, conditions, height, width, 3)
        categories, conditions = stored["categories"], stored["conditions"]
    category, toy, condition = np.indices(images.shape[:3]).reshape(3, -1)
    groups = np.strings.add(categories[category], np.strings.mod("-%03d", toy))
    pool = assign_pools(groups, category, condition, SHARES)
    return Dataset(
        name=request.source,
        categories=tuple(categories.tolist()),
        conditions=tuple(conditions.tolist()),
        ids=np.strings.add(groups, np.strings.add("@", conditions)[condition]),
        groups=groups,
        category=category,
        condition=condition,
        pool=pool,
        pixels=images.reshape(-1, *images.shape[3:]),
        content=array_digest(images, pool),
        sizes=SIZES,
        grouped_by="toy",
    )
