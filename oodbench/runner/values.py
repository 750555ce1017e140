"""The value of each setting, and where it came from: a hand, a search here or elsewhere, or a default."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oodbench.errors import UsageError, unknown
from oodbench.locations import bundled
from oodbench.protocol.cases import ORIGINS, Origin
from oodbench.protocol.settings import Setting, Value
from oodbench.results.store import load_tunings
from oodbench.results.tuning import RULES, Tuning
from oodbench.runner.scenarios import Scenario, Variant


@dataclass(frozen=True)
class Values:
    values: dict[str, Value]
    origins: dict[str, Origin]
    tuning: Tuning | None = None
    exact: bool = False  # the search serves this scenario, with this code and these other values
    rule: str = ""  # "ind" only if no search behind any of the values saw an OoD label

    @property
    def origin(self) -> Origin:
        return next(origin for origin in ORIGINS if origin in self.origins.values())


def default_and_grid(name: str, setting: Setting, scenario: Scenario) -> tuple[Value, tuple[Value, ...]]:
    if setting.preset and setting.preset not in scenario.presets:
        raise unknown("preset", setting.preset, scenario.presets)
    default, grid = scenario.presets[setting.preset] if setting.preset else (setting.default, setting.grid)
    return setting.check(name, default), tuple(setting.check(name, value) for value in grid)


def grids(variant: Variant, scenario: Scenario) -> dict[str, tuple[Value, ...]]:
    """The settings that a search varies."""
    free = {
        name: each
        for name, each in variant.info.settings.items()
        if name not in variant.hand and not each.get_source_method(scenario.presets)
    }
    found = {name: default_and_grid(name, setting, scenario)[1] for name, setting in free.items()}
    if not scenario.model.has_batchnorm:
        found.pop("bn_momentum", None)
    return {name: grid for name, grid in found.items() if grid}


def search_digests(variant: Variant, scenario: Scenario) -> dict[str, str]:
    return {"code": variant.info.code, "model": scenario.model.digest, "data": scenario.dataset.digest}


class TunedValues:
    """The searches stored in a results folder, and those that come with oodbench. Without a folder, none."""

    def __init__(self, folder: Path | None, trust_local: bool = False, pinned: Sequence[Tuning] = ()) -> None:
        """A board's searches are trusted whatever their code's digest, since replay holds its behaviour.

        The searches in `pinned` are trusted likewise, and take precedence over all others.
        """
        self.pinned = list(pinned)
        self.local = self.pinned + (load_tunings(folder) if folder else [])
        self.reference = load_tunings(bundled("baselines")) if folder else []
        self.trust_local = trust_local

    def resolve(self, variant: Variant, scenario: Scenario, asking: tuple[str, ...] = ()) -> Values:
        info, searched = variant.info, grids(variant, scenario)
        if info.name in asking:
            raise UsageError(f"{' and '.join(asking)} take their values from each other in a circle.")
        values: dict[str, Value] = {}
        origins: dict[str, Origin] = {}
        rules = set()
        for name, setting in info.settings.items():
            if name in variant.hand:
                values[name], origins[name] = variant.hand[name], "set by hand"
            elif setting.get_source_method(scenario.presets):
                source = self.resolve(variant.related(setting.tuned_by), scenario, (*asking, info.name))
                if name not in source.values:
                    raise unknown(f"setting of {setting.tuned_by}", name, source.values)
                values[name], origins[name] = source.values[name], source.origins[name]
                rules.add(source.rule)
            else:
                values[name], origins[name] = default_and_grid(name, setting, scenario)[0], "defaults"
        tuning, exact = self._nearest(variant, scenario, values) if searched else (None, False)
        for name in searched.keys() & (tuning.values if tuning else {}):
            assert tuning is not None
            values[name] = info.settings[name].check(name, tuning.values[name])
            origins[name] = "tuned" if exact else "borrowed"
        rules.add(tuning.rule if tuning else "")
        return Values(values, origins, tuning, exact, next((rule for rule in RULES if rule in rules), ""))

    def _nearest(
        self, variant: Variant, scenario: Scenario, values: dict[str, Value]
    ) -> tuple[Tuning | None, bool]:
        """Values are borrowed across datasets, but never across protocols, their versions or models."""
        model, protocol, digests = scenario.model, scenario.protocol, search_digests(variant, scenario)
        expected = (variant.info.name, protocol.name, protocol.version, model.name, model.pretrained)
        shipped = variant.info.built_in or variant.info.submitted

        def is_exact(tuning: Tuning, local: bool) -> bool:
            return (
                (protocol.searches_per_dataset or tuning.diversity == scenario.diversity)
                and tuning.digests["data"] == digests["data"]
                and (
                    tuning.digests == digests
                    or tuning in self.pinned
                    or (self.trust_local if local else shipped)
                )
                and all(
                    name in variant.hand or values.get(name) == value for name, value in tuning.others.items()
                )
                and grids(variant, scenario).keys() <= tuning.values.keys()
            )

        candidates = [
            (
                is_exact(tuning, local),
                tuning.dataset == scenario.dataset.name,
                tuning in self.pinned,
                len(tuning.fixed),
                local,
                tuning.diversity == scenario.diversity,
                tuning.diversity == "medium",
                tuning.dataset == "mnist-positions",
                tuning.created,
                tuning,
            )
            for local, tunings in ((True, self.local), (False, self.reference))
            for tuning in tunings
            if (tuning.method, tuning.protocol, tuning.protocol_version, tuning.model, tuning.pretrained)
            == expected
            and tuning.fixed.items() <= variant.hand.items()
            and (local or shipped or tuning.digests["code"] == digests["code"])  # not a namesake's
        ]
        best = max(candidates, key=lambda candidate: candidate[:-1], default=None)
        return (best[-1], best[0]) if best else (None, False)
