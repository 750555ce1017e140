"""From selectors to what they select: scenarios to train in, and variants of methods to train."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from oodbench.data.dataset import Dataset
from oodbench.data.registry import dataset_names, load_dataset
from oodbench.data.splits import Split, levels_of, make_split, resolve_diversity, train_size
from oodbench.errors import UsageError, unknown
from oodbench.methods.info import MethodInfo
from oodbench.methods.registry import find_method, find_methods, method_names
from oodbench.models.registry import describe_model
from oodbench.models.spec import ModelSpec
from oodbench.protocol.cases import split_variant, variant_label
from oodbench.protocol.protocols import Presets, Protocol, batch_sizes, get_protocol
from oodbench.protocol.settings import Setting, Value
from oodbench.results import entries
from oodbench.runner.options import Options, several

DEFAULT_DATASET = "mnist-positions"


@dataclass(frozen=True, eq=False)
class Scenario:
    """One of the paper's settings: a dataset at a diversity, with the protocol and the model to train."""

    protocol: Protocol
    model: ModelSpec
    dataset: Dataset
    source: str
    diversity: str
    _splits: dict[int, Split] = field(default_factory=dict)

    def split(self, trial: int) -> Split:
        if trial not in self._splits:
            self._splits[trial] = make_split(self.dataset, self.diversity, trial)
        return self._splits[trial]

    @cached_property
    def steps_per_epoch(self) -> int:
        ready = self.dataset.ready_split
        return len(
            batch_sizes(len(ready[0]) if ready else train_size(self.dataset), self.dataset.sizes.batch)
        )

    @cached_property
    def presets(self) -> Presets:
        return self.protocol.presets(self.steps_per_epoch, self.dataset.sizes.rate, self.model.kind)

    @property
    def name(self) -> str:
        return f"{self.dataset.name}/{self.diversity}"


@dataclass(frozen=True, eq=False)
class Variant:
    """A method, with the values that were set for it by hand."""

    info: MethodInfo
    labelled: dict[str, str] = field(default_factory=dict)  # as typed in name[key=value]
    hand: dict[str, Value] = field(default_factory=dict)  # those, and what --set gave

    @property
    def label(self) -> str:
        return variant_label(self.info.name, self.labelled)

    def related(self, name: str) -> "Variant":
        """Another method, with those of this one's values that it has too."""
        info = find_method(name)
        hand = {key: value for key, value in self.hand.items() if key in info.settings}
        return Variant(info, {key: text for key, text in self.labelled.items() if key in hand}, hand)


def select_scenarios(options: Options) -> Iterator[Scenario]:
    protocol = get_protocol(options.protocol)
    sources = [
        source
        for given in several(options.dataset) or [DEFAULT_DATASET]
        for source in (dataset_names(ready_only=True) if given == "all" else [given])
    ]
    models: dict[tuple[int, int, int], ModelSpec] = {}
    names: dict[str, str] = {}
    for source in dict.fromkeys(sources):
        request = options.data_request(source)
        dataset = load_dataset(request)
        if names.setdefault(dataset.name, request.source) != request.source:
            raise UsageError(
                f"{names[dataset.name]} and {source} are both called {dataset.name}. Rename one."
            )
        if (shape := dataset.image_shape) not in models:
            models[shape] = describe_model(options.model or protocol.model, options.pretrained, shape)
        diversities = [
            resolve_diversity(dataset, level)[0]
            for given in several(options.diversity) or [None]
            for level in (levels_of(dataset) if given == "all" else [given])
        ]
        for diversity in dict.fromkeys(diversities):
            yield Scenario(protocol, models[shape], dataset, request.source, diversity)


def select_search_scenarios(scenarios: Iterable[Scenario]) -> list[Scenario]:
    """Where one search serves a dataset, keep its medium diversity, or else its first one."""
    groups: dict[tuple, list[Scenario]] = {}
    for scenario in scenarios:
        diversity = "" if scenario.protocol.searches_per_dataset else scenario.diversity
        key = scenario.protocol.name, scenario.model.digest, scenario.dataset.name, diversity
        groups.setdefault(key, []).append(scenario)
    return [max(group, key=lambda scenario: scenario.diversity == "medium") for group in groups.values()]


def options_of(setting: entries.Setting) -> Options:
    """The selectors of one setting of a board."""
    names = ("dataset", "diversity", "protocol", "model", "pretrained")
    return Options(**{name: getattr(setting, name) for name in names})


def scenario_of(setting: entries.Setting) -> Scenario:
    return next(select_scenarios(options_of(setting)))


def select_variants(options: Options, notes: list[str]) -> list[Variant]:
    """The methods asked for. Under `all`, a broken plug-in is left out with a note."""
    asked: list[tuple[MethodInfo, dict[str, str]]] = []
    for given in several(options.method) or ["baseline"]:
        spec, labelled = (given, {}) if isinstance(given, type) else split_variant(str(given))
        if spec != "all":
            asked += [(info, labelled) for info in find_methods(spec)]
            continue
        for name in method_names():
            try:
                asked.append((find_method(name), labelled))
            except UsageError as error:
                notes.append(f"left out {name}: {error}")
    declared = [_declared(info) for info, _ in asked]
    _refuse_unknown(options.set, [key for settings in declared for key in settings], "--set key")
    variants = {}
    for (info, labelled), settings in zip(asked, declared, strict=True):
        given_values = {key: value for key, value in options.set.items() if key in settings} | labelled
        variant = replace(variant_of(info, given_values), labelled=labelled)
        variants[variant.label] = variant
    return list(variants.values())


def variant_of(info: MethodInfo, values: Mapping[str, Any]) -> Variant:
    settings = _declared(info)
    _refuse_unknown(values, list(settings), f"setting of {info.name}")
    return Variant(info, hand={key: settings[key].check(key, value) for key, value in values.items()})


def with_baseline(variants: Sequence[Variant]) -> list[Variant]:
    """The baseline goes beside whatever was asked for, and `--set` does not reach it."""
    asked = any(variant.label == "baseline" for variant in variants)
    return [*([] if asked else [Variant(find_method("baseline"))]), *variants]


def _declared(info: MethodInfo) -> dict[str, Setting]:
    """A method's settings, or those of a selection's parts."""
    methods = [find_method(part) for part in info.parts] or [info]
    return {key: setting for method in methods for key, setting in method.settings.items()}


def _refuse_unknown(values: Mapping[str, Any], known: Sequence[str], kind: str) -> None:
    for key in values:
        if key not in known:
            raise unknown(kind, key, set(known))
