"""For those with a training loop of their own: the splits, the scoring, and the trained models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from oodbench.data.dataset import DataRequest
from oodbench.data.registry import load_dataset
from oodbench.data.splits import ImageSet, Split, make_split
from oodbench.errors import UsageError
from oodbench.methods.context import DeviceImages
from oodbench.models.classifier import Classifier
from oodbench.models.registry import describe_model
from oodbench.results.record import Record, Scores, scores_from_counts
from oodbench.results.store import read
from oodbench.runner.options import options_from
from oodbench.runner.scenarios import DEFAULT_DATASET
from oodbench.training.evaluation import Evaluator, Predict
from oodbench.training.weights import restore


class LabelledImages(Dataset[tuple[Tensor, int]]):
    """Items are (image, category), the image (channels, height, width) in [0, 1].

    `categories` and `conditions` hold every item's labels.
    """

    def __init__(self, source: ImageSet) -> None:
        self._images = DeviceImages(source, torch.device("cpu"))
        self.categories, self.conditions = self._images.categories, self._images.conditions

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._images.images(torch.tensor([index]))[0].contiguous(), int(self.categories[index])


@dataclass(frozen=True)
class TorchSplit:
    train: LabelledImages
    ind: LabelledImages
    ood: LabelledImages
    categories: tuple[str, ...]  # the names behind the labels
    conditions: tuple[str, ...]
    cells: list[tuple[str, str]]  # the seen ones


def _split(dataset: str | Path, diversity: str | int | None, trial: int, options: dict[str, Any]) -> Split:
    chosen = options_from(options, among=DataRequest)
    return make_split(load_dataset(chosen.data_request(dataset)), diversity, trial)


def load_split(
    dataset: str | Path = DEFAULT_DATASET, diversity: str | int | None = None, trial: int = 1, **options: Any
) -> TorchSplit:
    """A trial's sets as torch Datasets. The options are `protocol` and those of `run` that concern data."""
    split = _split(dataset, diversity, trial, options)
    train, ind, ood = map(LabelledImages, split.sets.values())
    return TorchSplit(train, ind, ood, split.categories, split.conditions, split.cells)


def evaluate(
    model: Predict,
    dataset: str | Path = DEFAULT_DATASET,
    diversity: str | int | None = None,
    trial: int = 1,
    *,
    features: Predict | None = None,
    **options: Any,
) -> Scores:
    """Score a model that was trained on `load_split(...).train` with the same arguments.

    `model` maps images to one score per category. The SI score is computed from `features`, or from those
    of a model that `load_model` gave. A module is scored in inference mode, on its device, and not changed.
    """
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    weight = next(modules[0].parameters(), torch.empty(0)) if modules else torch.empty(0)
    evaluator = Evaluator(_split(dataset, diversity, trial, options), weight.device, batch_size=32)
    modes = [module.training for module in modules]

    def adapted(function: Predict) -> Predict:
        return lambda images: function(images.to(weight.dtype).contiguous())

    try:
        for module in modules:
            module.training = False
        if features is not None:
            scored = evaluator.counts_and_si(
                adapted(lambda images: features(images).flatten(1)), lambda images, _: adapted(model)(images)
            )
        elif isinstance(model, Classifier):
            scored = evaluator.counts_and_si(adapted(model.features), lambda _, found: model.classify(found))
        else:
            return scores_from_counts(evaluator.counts(adapted(model)), None)
        return scores_from_counts(*scored)
    finally:
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode


def load_model(record: Record | str | Path) -> Classifier:
    """The trained model of a record, or of a record's file, on the CPU and in inference mode."""
    if not isinstance(record, Record):
        record = read(Path(record), Record).at(Path(record).absolute())
    folders = record.path.parents if record.path and record.weights else ()
    path = next((folder / record.weights for folder in folders if (folder / record.weights).is_file()), None)
    if path is None:
        raise UsageError(
            f"{record.id} has no stored weights: failed cases, grid points and the reference records "
            f"keep none. Train it into a new folder with: {record.command}"
        )
    spec = describe_model(record.model, record.pretrained, record.image_shape)
    with torch.random.fork_rng(devices=[]):
        model = Classifier(spec, len(record.categories), load_weights=False)
        is_same = restore(model.to(memory_format=torch.channels_last).eval(), path, record.image_shape)
    if not is_same:
        raise UsageError(
            f"{record.id} was trained as another network than today's {record.model}: its method changed the "
            f"network, or the model's code has changed since. Build that network, and load {path} into it."
        )
    return model
