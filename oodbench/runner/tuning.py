"""The paper's search: every grid point on the tuning trial, and the best accuracy wins."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from oodbench.errors import CaseFailure
from oodbench.protocol.cases import Origin
from oodbench.protocol.protocols import TUNING_TRIAL
from oodbench.results.record import Record
from oodbench.results.store import now
from oodbench.results.tuning import GridPoint, Tuning, best_point
from oodbench.runner.plan import Trained, plan_case
from oodbench.runner.scenarios import Scenario, Variant
from oodbench.runner.session import Session
from oodbench.runner.values import TunedValues, Values, grids, search_digests


@dataclass(frozen=True, eq=False)
class Search:
    variant: Variant
    scenario: Scenario
    waits_for: tuple[str, ...]
    rule: str

    def points(self, tuned: TunedValues, session: Session) -> list[Trained]:
        base, grid = tuned.resolve(self.variant, self.scenario), grids(self.variant, self.scenario)
        searched: dict[str, Origin] = dict.fromkeys(grid, "searched")
        points = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
        values = [Values(base.values | point, base.origins | searched) for point in points]
        return [
            plan_case(self.variant, self.scenario, TUNING_TRIAL, each, session.options) for each in values
        ]


def searches_for(
    variants: Sequence[Variant],
    scenario: Scenario,
    tuned: TunedValues,
    if_lacking: Sequence[Variant] = (),
    rule: str = "ood",
) -> list[Search]:
    """The searches of these methods. Those that they build on are searched only if they lack one here."""
    searches: dict[str, Search] = {}

    def add(variant: Variant, always: bool) -> None:
        info = variant.info
        sources = [
            each.tuned_by
            for name, each in info.settings.items()
            if each.get_source_method(scenario.presets) and name not in variant.hand
        ]
        if info.parts:
            for part in info.parts:
                add(variant.related(part), always)
            return
        values = tuned.resolve(variant, scenario)
        related = [variant.related(source) for source in dict.fromkeys(sources)]
        for each in related:
            add(each, always=False)
        waits_for = tuple(each.label for each in related)
        lacking = not values.exact or values.rule != rule
        if (always or lacking) and grids(variant, scenario):
            searches.setdefault(variant.label, Search(variant, scenario, waits_for, rule))

    for variant in variants:
        add(variant, always=True)
    for variant in if_lacking:
        add(variant, always=False)
    return list(searches.values())


def rounds(searches: Sequence[Search]) -> Iterator[list[Search]]:
    """Searches in groups that can run side by side, each after those whose values it takes."""
    left = list(searches)
    while left:
        open_ = {(search.scenario, search.variant.label) for search in left}
        ready = [
            search
            for search in left
            if not any((search.scenario, label) in open_ for label in search.waits_for)
        ]
        yield ready
        left = [search for search in left if search not in ready]


def run_searches(searches: Sequence[Search], session: Session) -> list[Tuning]:
    results = []
    for group in rounds(searches):
        tuned = TunedValues(session.store.folder)
        points = [search.points(tuned, session) for search in group]
        records = iter(session.complete(list(itertools.chain(*points))))
        failures = []
        for search, planned in zip(group, points, strict=True):
            try:
                results.append(_conclude(search, list(itertools.islice(records, len(planned)))))
                session.store.save_tuning(results[-1])
            except CaseFailure as error:
                failures.append(str(error))
        if failures:
            raise CaseFailure("\n".join(failures))
    return results


def _conclude(search: Search, records: list[Record]) -> Tuning:
    variant, scenario = search.variant, search.scenario
    grid = grids(variant, scenario)
    name = f"{scenario.name}/{variant.label}"
    for record in records:
        if record.status == "failed" and not record.diverged:
            raise CaseFailure(f"{name} was not tuned, since a grid point failed: {record.error}")
    points = [
        GridPoint(
            {key: each.hyperparameters[key] for key in grid},
            each.ind_accuracy,
            each.ood_accuracy,
            each.ind_accuracy_recomputed,
            each.ood_accuracy_recomputed,
        )
        for each in records
    ]
    best = best_point(points, search.rule)
    if best is None:
        raise CaseFailure(f"{name} was not tuned, since every grid point diverged.")
    record = records[points.index(best)]
    return Tuning(
        protocol=record.protocol,
        protocol_version=record.protocol_version,
        model=record.model,
        pretrained=record.pretrained,
        dataset=record.dataset,
        diversity=record.diversity,
        method=variant.info.name,
        rule=search.rule,
        values=best.values,
        fixed=variant.hand,
        others={
            key: value for key, value in record.hyperparameters.items() if key not in grid | variant.hand
        },
        points=points,
        digests=search_digests(variant, scenario),
        versions=record.versions,
        precision=record.precision,
        hardware=record.hardware,
        created=now(),
    )
