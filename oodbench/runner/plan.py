"""From methods and scenarios to cases, and from cases to the fewest trainings that give them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

from oodbench import __version__
from oodbench.protocol.cases import Case, variant_label
from oodbench.protocol.hashing import digest
from oodbench.protocol.protocols import TUNING_TRIAL
from oodbench.results.store import stem_of
from oodbench.results.tuning import best_point
from oodbench.runner.options import Options
from oodbench.runner.scenarios import Scenario, Variant
from oodbench.runner.values import TunedValues, Values, search_digests
from oodbench.training.hardware import Hardware
from oodbench.training.recipe import Readout, Recipe

# Training speeds for a first estimate, which measured progress then replaces: multiply-adds per second.
_SPEEDS = {
    (False, "float32"): 1.0e10,
    (False, "bfloat16"): 1.6e10,
    (True, "float32"): 1e12,
    (True, "bfloat16"): 1e13,
}
_LEAST_STEP_SECONDS = 0.003
_OVERHEAD_SECONDS = 5


@dataclass(frozen=True, eq=False)
class Trained:
    """A case that is read off a training."""

    case: Case
    recipe: Recipe
    steps_per_epoch: int

    @property
    def trajectory(self) -> str:
        """Equal for the cases that can share a training."""
        method, case, shares = self.recipe.method, self.case, self.recipe.shares
        own = {name: value for name, value in case.hyperparameters.items() if name not in shares}
        data = {name: value for name, value in case.digests.items() if name != "code"}
        return digest(
            method.behaviour, own, data, case.trial, case.protocol, case.protocol_version, case.versions
        )


@dataclass(frozen=True, eq=False)
class Selected:
    """A case that is a copy of the best of several others."""

    label: str
    command: str
    candidates: list[Trained]
    judges: list[Trained]  # each candidate on the tuning trial; none where stored searches name the winner
    rule: str

    @property
    def id(self) -> str:
        case = self.candidates[0].case
        return f"{case.dataset}/{case.diversity}/{self.label}/{case.trial}"


@dataclass(eq=False)
class Job:
    """One training, and the cases that are still to be read off it."""

    trajectory: str
    recipe: Recipe
    steps_per_epoch: int
    folder: Path
    cases: list[Case] = field(default_factory=list)

    @property
    def epochs(self) -> int:
        return max(readout_of(case).epochs for case in self.cases)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def name(self) -> str:
        return max(self.cases, key=lambda case: readout_of(case).epochs).id

    def estimate_seconds(self, hardware: Hardware) -> float:
        recipe = self.recipe
        work = recipe.model.multiply_adds * recipe.batch_size * recipe.method.passes_per_step
        step = max(work / _SPEEDS[hardware.is_gpu, hardware.precision], _LEAST_STEP_SECONDS)
        return self.steps * step + _OVERHEAD_SECONDS


def readout_of(case: Case) -> Readout:
    values = case.hyperparameters
    return Readout(stem_of(case), int(values["epochs"]), float(values["bn_momentum"]))


@cache
def versions() -> dict[str, str]:
    return {"oodbench": __version__} | {name: version(name) for name in ("torch", "timm")}


def plan_case(variant: Variant, scenario: Scenario, trial: int, values: Values, options: Options) -> Trained:
    info, model, protocol, split = variant.info, scenario.model, scenario.protocol, scenario.split(trial)
    digests = search_digests(variant, scenario) | {"split": split.digest}
    batch_size, tuning = scenario.dataset.sizes.batch, values.tuning
    deciding = [versions()[name] for name in ("oodbench", "torch")]
    case = Case(
        id=f"{scenario.name}/{variant.label}/{trial}",
        dataset=scenario.dataset.name,
        diversity=scenario.diversity,
        method=variant.label,
        trial=trial,
        model=model.name,
        pretrained=model.pretrained,
        protocol=protocol.name,
        protocol_version=protocol.version,
        hyperparameters=values.values,
        values=values.origin,
        origins=values.origins,
        tuned_on=f"{tuning.dataset}/{tuning.diversity}" if tuning else "",
        tuning_rule=values.rule,
        image_shape=model.image_shape,
        sizes={name: len(images) for name, images in split.sets.items()},
        batch_size=batch_size,
        digests=digests,
        versions=versions(),
        key=digest(digests, values.values, trial, protocol.name, protocol.version, deciding),
        command=_command(variant, scenario, trial, options),
    )
    recipe = Recipe(info, values.values, model, split, batch_size, protocol)
    return Trained(case, recipe, scenario.steps_per_epoch)


def _command(variant: Variant, scenario: Scenario, trial: int, options: Options) -> str:
    method = variant_label(variant.info.source or variant.info.name, variant.labelled)
    hand = {key: value for key, value in variant.hand.items() if key not in variant.labelled}
    return options.command(scenario.source, scenario.diversity, method, trial, hand)


def plan_variant(
    variant: Variant, scenario: Scenario, trial: int, tuned: TunedValues, options: Options
) -> Trained | Selected:
    if not variant.info.parts:
        return plan_case(variant, scenario, trial, tuned.resolve(variant, scenario), options)
    parts = [(part, tuned.resolve(part, scenario)) for part in map(variant.related, variant.info.parts)]
    candidates = [plan_case(part, scenario, trial, values, options) for part, values in parts]
    command = _command(variant, scenario, trial, options)
    rule = "ind" if all(values.rule == "ind" for _, values in parts) else "ood"
    searches = [
        values.tuning
        for part, values in parts
        if values.exact and values.tuning and (values.tuning.fixed, values.rule) == (part.hand, rule)
    ]
    if len(searches) < len(parts):
        judges = [plan_case(part, scenario, TUNING_TRIAL, values, options) for part, values in parts]
        return Selected(variant.label, command, candidates, judges, rule)
    bests = [point for search in searches if (point := best_point(search.points, rule))]
    winner = next(place for place, point in enumerate(bests) if point is best_point(bests, rule))
    return Selected(variant.label, command, [candidates[winner]], [], rule)


def trained_cases(planned: Iterable[Trained | Selected]) -> list[Trained]:
    """Every case that has to be trained for these, once."""
    needed = [
        each
        for item in planned
        for each in ([item] if isinstance(item, Trained) else item.judges + item.candidates)
    ]
    return list({(each.case.id, each.case.key): each for each in needed}.values())


def make_jobs(cases: Iterable[Trained], folder: Path) -> list[Job]:
    """The longest first, so that workers finish together."""
    jobs: dict[str, Job] = {}
    for each in cases:
        key = each.trajectory
        jobs.setdefault(key, Job(key, each.recipe, each.steps_per_epoch, folder)).cases.append(each.case)
    cost = Hardware(("cpu",), "float32")
    return sorted(jobs.values(), key=lambda job: -job.estimate_seconds(cost))
