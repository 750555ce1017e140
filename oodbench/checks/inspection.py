"""The entries that a board should have, and each tier of checks on one of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from oodbench.checks import consistency, retrain
from oodbench.checks.extras import check_extra
from oodbench.checks.failure import CheckFailed, expect, mismatch
from oodbench.errors import UsageError
from oodbench.locations import bundled
from oodbench.methods.info import MethodInfo
from oodbench.methods.registry import find_method, find_methods
from oodbench.protocol.protocols import REPORTED_TRIALS
from oodbench.results import render
from oodbench.results.entries import USES, Entry, Setting, required_of
from oodbench.results.record import Record
from oodbench.results.store import load_tunings, read, stored_files
from oodbench.results.tuning import Tuning
from oodbench.runner.plan import Selected, Trained, plan_variant
from oodbench.runner.scenarios import Scenario, Variant, options_of, scenario_of, variant_of
from oodbench.runner.values import TunedValues


@dataclass(frozen=True)
class Place:
    """One entry of a board."""

    setting: Setting
    method: str
    trial: int

    @property
    def id(self) -> str:
        return f"{self.setting.name}/{self.method}/{self.trial}"


class Inspection:
    def __init__(self, folder: Path, live_files: Sequence[Path] = ()) -> None:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Name one that `oodbench submit --to` wrote to.")
        self.folder, self.live_files = folder, live_files
        self.unreadable: list[str] = []
        self.required = required_of(folder)
        self.entries = {each.method: each for each in self._read(sorted(folder.glob("*/entry.json")), Entry)}
        self.records: dict[str, list[Record]] = defaultdict(list)
        for path in stored_files(folder, "records"):
            for record in self._read([path], Record):
                self.records[Place(Setting.of(record), record.method, record.trial).id].append(
                    record.at(path)
                )
        self._scenarios: dict[Setting, Scenario] = {}
        self._searches: dict[str, dict[str, Tuning]] = {}
        self._methods: dict[str, MethodInfo] = {}
        self._replays: dict[tuple[str, str], CheckFailed | None] = {}

    def _read(self, paths: Sequence[Path], kind: type) -> list:
        items: list = []
        for path in paths:
            try:
                items.append(read(path, kind))
            except UsageError as error:
                self.unreadable.append(str(error))
        return items

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys([*self.required.methods, *self.entries]))

    def settings_of(self, method: str) -> list[Setting]:
        own = self.entries[method].settings if method in self.entries else []
        return [Setting(*pair) for pair in dict.fromkeys([*self.required.settings, *own])]

    def extras_of(self, method: str) -> list[Setting]:
        return self.entries[method].extras_beside(self.settings_of(method)) if method in self.entries else []

    def is_extra(self, place: Place) -> bool:
        return place.setting not in self.settings_of(place.method)

    @cached_property
    def places(self) -> list[Place]:
        return [
            Place(setting, method, trial)
            for method in self.methods
            for setting in (*self.settings_of(method), *self.extras_of(method))
            for trial in setting.trial_numbers
        ]

    @cached_property
    def tuned(self) -> TunedValues:
        return TunedValues(self.folder, trust_local=True)

    @cached_property
    def live(self) -> dict[str, MethodInfo]:
        return {info.name: info for file in self.live_files for info in find_methods(str(file))}

    def method(self, name: str) -> MethodInfo:
        if name not in self._methods:
            source = self.folder / name / "source" / f"{name}.py"
            found = (
                self.live
                if name in self.live or not source.is_file()
                else {each.name: each for each in find_methods(str(source))}
            )
            self._methods[name] = found.get(name) or find_method(name)
        return self._methods[name]

    def scenario(self, setting: Setting) -> Scenario:
        if setting not in self._scenarios:
            self._scenarios[setting] = scenario_of(setting)
        return self._scenarios[setting]

    def planned(self, place: Place) -> Trained | Selected:
        return plan_place(place, self.method(place.method), self.scenario(place.setting), self.tuned)

    def search(self, method: str, setting: Setting) -> Tuning | None:
        if method not in self._searches:
            self._searches[method] = {
                Setting.of(search).search_name: search for search in load_tunings(self.folder / method)
            }
        return self._searches[method].get(setting.search_name)

    def record(self, id_: str) -> Record:
        found = self.records.get(id_, [])
        if len(found) != 1:
            raise mismatch(
                f"the record of {id_} is {'doubled' if found else 'missing or unreadable'}",
                "1 record",
                len(found),
            )
        return found[0]

    def check_files(self) -> None:
        """Every file can be read, and every record belongs to an entry."""
        strays = self.records.keys() - {place.id for place in self.places}
        problems = [
            *self.unreadable,
            *(f"{self.records[id_][0].path} belongs to no entry" for id_ in sorted(strays)),
        ]
        problems += [
            f"{self.folder / name / 'entry.json'} is missing"
            for name in self.methods
            if name not in self.entries
        ]
        problems += [
            f"{self.folder / name / 'entry.json'} uses {each!r}, which is none of {', '.join(USES)}"
            for name, entry in self.entries.items()
            for each in entry.uses
            if each not in USES
        ]
        if not self.places:
            problems.append(f"{self.folder} holds no entry")
        if problems:
            raise CheckFailed("\n".join(problems))

    def check_page(self, page: Path) -> None:
        if difference := render.differences(self.folder, page):
            raise CheckFailed(
                f"{page} is not what the records generate\n{difference}\n"
                f"To write it again: oodbench leaderboard {self.folder} > {page}"
            )

    def check_consistency(self, place: Place) -> None:
        record, setting, method = self.record(place.id), place.setting, self.method(place.method)
        expect(
            "the record has another id",
            f"{setting.dataset}/{setting.diversity}/{place.method}/{place.trial}",
            record.id,
        )
        consistency.check_scores(record)
        if method.parts:
            winner = self.record(replace(place, method=record.selected).id)
            expect(f"{place.method} is not a copy of {winner.id}", winner.counts, record.counts)
            expect(f"{place.method} is not a copy of {winner.id}", winner.si_score, record.si_score)
        consistency.check_locked(record, lock_file(self.folder, setting.dataset))
        if self.is_extra(place):
            searches = [self.search(each, setting) for each in method.parts or [method.name]]
            check_extra(record, setting, method, searches)
            return
        scenario = self.scenario(setting)
        consistency.check_split(scenario, place.trial)
        planned = self.planned(place)
        if isinstance(planned, Selected):
            if planned.judges:
                raise CheckFailed(f"{place.method} needs the search of each of its parts in this setting")
            expect(
                f"{place.method} is not the winner of trial 0",
                planned.candidates[0].case.method,
                record.selected,
            )
            return
        consistency.check_planned(record, planned.case, planned.recipe.split)
        consistency.check_search(self.search(place.method, setting), Variant(method), scenario, record)
        consistency.check_budget(Variant(method), scenario, record.steps)

    def check_replay(self, place: Place) -> None:
        """An extra has no replay of its own. It stands or falls with the others of its method."""
        method = self.record(place.id).selected or place.method
        for setting in self.settings_of(method) if self.is_extra(place) else [place.setting]:
            if (key := (method, setting.dataset)) not in self._replays:
                self._replays[key] = self._replay(*key)
            if failure := self._replays[key]:
                raise CheckFailed(
                    f"{failure}\nThe entries to rerun: {place.setting.dataset}/*/{place.method}/*"
                )

    def _replay(self, method: str, dataset: str) -> CheckFailed | None:
        from oodbench.checks.replay import Replay, compare, trace

        stored = read(self.folder / method / "replay.json", Replay).traces.get(dataset, {})
        planned = self.planned(replayed_place(self.settings_of(method), method, dataset))
        try:
            compare(stored, trace(planned.recipe) if isinstance(planned, Trained) else {})
        except CheckFailed as error:
            return error
        return None

    def plan_retraining(self, board_case: Place) -> tuple[Record, Trained | Selected]:
        """The stored record and the case that repeats it. Raise `CheckFailed` if they are not comparable."""
        stored, scenario = self.record(board_case.id), self.scenario(board_case.setting)
        retrain.check_protocol_version(stored, scenario.protocol.version)
        digest = scenario.dataset.digest
        expect("the record was made on another copy of the data", stored.digests["data"], digest)
        return stored, self.planned(board_case)


def plan_place(
    place: Place, method: MethodInfo, scenario: Scenario, tuned: TunedValues
) -> Trained | Selected:
    """Where a setting gives values by hand, no search adds to them."""
    hand, options = place.setting.set, options_of(place.setting)
    variant = variant_of(method, hand or {})
    return plan_variant(variant, scenario, place.trial, tuned if hand is None else TunedValues(None), options)


def replayed_place(settings: Sequence[Setting], method: str, dataset: str) -> Place:
    """The entry that stands for a dataset in a method's replay."""
    levels = [each.diversity for each in settings if each.dataset == dataset]
    return Place(Setting(dataset, "medium" if "medium" in levels else levels[0]), method, REPORTED_TRIALS[0])


def lock_file(board: Path, dataset: str) -> Path:
    """The lock beside the board, as in a checkout, or else the one that came with the package."""
    beside = board.absolute().parent / "datasets" / dataset / "lock.json"
    return beside if beside.is_file() else bundled("datasets") / dataset / "lock.json"
