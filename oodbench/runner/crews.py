"""Which jobs a worker takes on together. On a GPU, small captured trainings overlap within one process."""

from collections import defaultdict
from collections.abc import Sequence

from oodbench.runner.plan import Job
from oodbench.training.hardware import Hardware, gpu_bytes

MAX_CREW = 12
SMALL_STEP = 4e9  # multiply-adds in a batch's forward pass; a larger step fills a card by itself
TRAINING_BYTES = 5e8  # of the card's memory, set aside for each small training


def users_code(job: Job) -> tuple[str, str] | None:
    method, model = job.recipe.method, job.recipe.model
    return None if method.built_in and model.code is None else (method.code, model.digest)


def crews(jobs: Sequence[Job], hardware: Hardware, workers: int) -> list[list[Job]]:
    """Jobs keep their order, so those of a crew are of like length."""
    if not hardware.is_gpu:
        return [[job] for job in jobs]
    cards = len(hardware.devices)
    room = min(map(gpu_bytes, hardware.devices)) / -(-workers // cards) / TRAINING_BYTES
    size = max(1, min(MAX_CREW, int(room), -(-len(jobs) // cards)))
    kinds = defaultdict(list)
    for job in jobs:
        recipe = job.recipe
        small = recipe.method.capturable and recipe.model.multiply_adds * recipe.batch_size <= SMALL_STEP
        kinds[users_code(job) if small else job].append(job)
    return [kind[at : at + size] for kind in kinds.values() for at in range(0, len(kind), size)]
