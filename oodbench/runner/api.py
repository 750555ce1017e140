"""`run` and `tune`, as both Python and the command line call them."""

from collections.abc import Iterable
from typing import Any

from oodbench.errors import UsageError
from oodbench.protocol.protocols import TUNING_TRIAL
from oodbench.results.record import Record
from oodbench.results.tuning import Tuning
from oodbench.runner.options import options_from, several
from oodbench.runner.plan import Selected, Trained, plan_variant
from oodbench.runner.scenarios import (
    Scenario,
    Variant,
    select_scenarios,
    select_search_scenarios,
    select_variants,
    with_baseline,
)
from oodbench.runner.session import Session
from oodbench.runner.tuning import Search, run_searches, searches_for
from oodbench.runner.values import TunedValues


def run(method: Any = (), **options: Any) -> list[Record]:
    """Train the selected cases that are not finished yet, and return a record for each, the baseline's too.

    The options are those of `oodbench run`, with `_` for `-`. `method`, `dataset` and `diversity` take one
    value or a list, and a method may be a registered class. `set`, `columns` and `slurm` are dicts. A case
    that fails has the status "failed" and an `error`; wrong input raises `UsageError` before any training.
    """
    session = Session(options_from({"method": method, **options}))
    return complete_run(session, plan_run(session))


def tune(method: Any = (), **options: Any) -> list[Tuning]:
    """Search the methods' grids on the tuning trial. Later runs into the same folder use what was chosen."""
    session = Session(options_from({"method": method, **options}))
    return run_searches(plan_tuning(session), session)


def plan_run(session: Session) -> list[Trained | Selected]:
    options = session.options
    if options.select is not None:
        raise UsageError("--select belongs to `oodbench tune`. A run uses the latest search in its folder.")
    tuned = TunedValues(session.store.folder)
    return [
        plan_variant(variant, scenario, trial, tuned, options)
        for scenario, variants in _selection(session, select_scenarios(options), options.trial_numbers[0])
        for variant in with_baseline(variants)
        for trial in options.trial_numbers
    ]


def complete_run(session: Session, planned: list[Trained | Selected]) -> list[Record]:
    """The records, which from now on are those that the folder's tables show."""
    records = session.complete(planned)
    session.store.bring_forward(records)
    return records


def plan_tuning(session: Session) -> list[Search]:
    if session.options.trials is not None or session.options.trial not in (None, TUNING_TRIAL):
        raise UsageError(
            "tuning uses trial 0 alone, so that no reported trial steers a choice. Drop the option."
        )
    tuned = TunedValues(session.store.folder)
    scenarios = select_search_scenarios(select_scenarios(session.options))
    return [
        search
        for scenario, variants in _selection(session, scenarios, TUNING_TRIAL)
        for search in searches_for(
            variants, scenario, tuned, with_baseline(variants), session.options.select or "ood"
        )
    ]


def _selection(
    session: Session, scenarios: Iterable[Scenario], trial: int
) -> list[tuple[Scenario, list[Variant]]]:
    options, notes = session.options, list[str]()
    variants = select_variants(options, notes)
    selection = []
    for scenario in scenarios:
        session.reporter.scenario(scenario, trial)
        unfit = {each: reason for each in variants if (reason := _unfit(each, scenario))}
        if "all" not in several(options.method) and unfit:
            raise UsageError(f"{next(iter(unfit.values()))}. Choose another method.")
        notes += [f"left out: {reason}" for reason in unfit.values()]
        selection.append((scenario, [each for each in variants if each not in unfit]))
    for note in dict.fromkeys(notes):
        session.reporter.say(f"  note: {note}")
    return selection


def _unfit(variant: Variant, scenario: Scenario) -> str:
    """Why a method cannot run in a scenario, if it cannot."""
    info, model = variant.info, scenario.model
    methods = [variant.related(part).info for part in info.parts] or [info]
    if not model.has_batchnorm and any(method.needs_batchnorm for method in methods):
        return f"{info.name} needs batch normalisation, and {model.name} has none"
    if not model.has_batchnorm and "bn_momentum" in variant.hand:
        return f"bn_momentum was set for {info.name}, but {model.name} has no batch normalisation"
    if info.parts and scenario.dataset.ready_split is not None:
        return (
            f"{info.name} chooses on the tuning trial, and the ready split {scenario.dataset.name} has none"
        )
    return ""
