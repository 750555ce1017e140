"""What a leaderboard shows: rankings over several settings, their tables, and what is missing."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from oodbench.errors import UsageError
from oodbench.locations import bundled
from oodbench.protocol.protocols import PAPER, QUICK, REPORTED_TRIALS, TUNING_TRIAL
from oodbench.results.entries import Entry, Pair, Required, load_entries, required_of
from oodbench.results.leaderboard import Table, make_tables
from oodbench.results.rankings import OVERALL, RankingGroup, get_scenario, make_ranking_group
from oodbench.results.record import Record
from oodbench.results.store import load_records

PAPER_DATASETS = ("mnist-positions", "ilab-orientations", "carscg-orientations", "miscgoods-illuminations")


@dataclass(frozen=True)
class Standings:
    ranking_groups: list[RankingGroup]  # the main rankings first
    tables: list[Table]
    model_tables: list[Table]  # on a board: those that only the comparison of models shows
    entries: list[Entry]
    not_run: dict[str, str]  # on a board: each of the paper's datasets that lacks a table, and its command

    @property
    def rankings(self) -> list[Table]:
        return [ranking for group in self.ranking_groups for ranking in group.rankings]


def load_standings(folder: Path, beside_reference: bool = True) -> Standings:
    """Of the reported trials. A folder of one's own results gets the reference rows that fit its tables."""
    own, entries, required = _reported(folder), load_entries(folder), required_of(folder)
    if not own:
        raise UsageError(
            f"{folder} holds no record of a reported trial. Run `oodbench run --out {folder}` first."
        )
    if OVERALL in required.rankings:
        raise UsageError(
            f"{folder / 'board.json'}: {OVERALL!r} in `rankings` is the main ranking's name. Rename it."
        )
    is_board = bool(entries or required.settings or required.rankings) or (folder / "entry.json").exists()
    reference = _reported(bundled("baselines")) if beside_reference and not is_board else ()
    known = {each.method: each for each in (*load_entries(bundled("baselines")), *entries)}
    tables = make_tables(own, reference, [name for name, each in known.items() if each.is_open])
    groups = _make_ranking_groups(tables, required)
    if not required.settings:
        return Standings(groups, tables, [], entries, {})
    main_tables = _select_ranked_tables(tables, required.settings)
    ranked = {id(table): table for table in main_tables}
    for table in (table for group in groups for table in group.tables):
        ranked.setdefault(id(table), _add_board_notes(table, required, is_ranked=True))
    others = [table for table in tables if id(table) not in ranked]
    model_tables = [table for table in others if _only_shows_a_model(table)]
    unranked = [
        _add_board_notes(table, required, is_ranked=False)
        for table in others
        if not _only_shows_a_model(table)
    ]
    tables = [*ranked.values(), *unranked]
    return Standings(groups, tables, model_tables, entries, _not_run(tables, required))


def _make_ranking_groups(tables: list[Table], required: Required) -> list[RankingGroup]:
    """The main ranking of each protocol version and model, then the board's named rankings."""
    if required.settings:
        main_tables = _select_ranked_tables(tables, required.settings)
    else:
        named_scenarios = {scenario for scenarios in required.rankings.values() for scenario in scenarios}
        main_tables = [table for table in tables if get_scenario(table) not in named_scenarios]
    groups = [
        make_ranking_group(OVERALL, network_tables, required.notes.get(OVERALL))
        for network_tables in by_network(main_tables)
        if len(network_tables) > 1
    ]
    main_contenders = [contender for table in main_tables for contender in table.rows]
    for name, scenarios in required.rankings.items():
        if selected := _select_ranked_tables(tables, scenarios):
            missing = [scenario for scenario in scenarios if scenario not in map(get_scenario, selected)]
            groups.append(
                make_ranking_group(name, selected, required.notes.get(name), missing, main_contenders)
            )
    return groups


def _select_ranked_tables(tables: Sequence[Table], scenarios: Sequence[Pair]) -> list[Table]:
    """At most one table per scenario, of the `quick` protocol with its own model.

    Only the current protocol version counts, or the newest stored one on a board that has no current record.
    Where copies of a dataset differ, the table with the most rows counts.
    """
    candidates = [table for table in tables if table.protocol == QUICK.name and table.has_own_model]
    versions = {table.protocol_version for table in candidates}
    version = QUICK.version if QUICK.version in versions else max(versions, default=None)
    by_scenario = defaultdict(list)
    for table in candidates:
        if table.protocol_version == version and get_scenario(table) in scenarios:
            by_scenario[get_scenario(table)].append(table)
    return [max(copies, key=lambda table: len(table.rows)) for copies in by_scenario.values()]


def _only_shows_a_model(table: Table) -> bool:
    return not table.has_own_model and [each.label for each in table.rows] == ["baseline"]


def _lacking(table: Table, required: Required) -> int:
    """How many cases of the required methods have not been run."""
    trials = {row.method: len(row.trials) for row in table.rows.values()}
    return sum(max(0, len(REPORTED_TRIALS) - trials.get(name, 0)) for name in required.methods)


def _add_board_notes(table: Table, required: Required, is_ranked: bool) -> Table:
    notes = [] if is_ranked else ["Not part of the ranking."]
    notes += filter(None, [required.notes.get(table.dataset)])
    if lacking := _lacking(table, required):
        cases = len(required.methods) * len(REPORTED_TRIALS)
        notes.append(f"Partial: {lacking} of the {cases} cases of the required methods have not been run.")
    return msgspec.structs.replace(table, notes=table.notes + notes)


def _reported(folder: Path) -> list[Record]:
    return [record for record in load_records(folder) if record.trial != TUNING_TRIAL]


def by_network(tables: Sequence[Table]) -> list[list[Table]]:
    groups = defaultdict(list)
    for table in tables:
        groups[table.network].append(table)
    return list(groups.values())


def _not_run(tables: Sequence[Table], required: Required) -> dict[str, str]:
    commands, whole = {}, [each for each in tables if not _lacking(each, required)]
    methods = shlex.join(word for name in required.methods or ["all"] for word in ("--method", name))
    for dataset in PAPER_DATASETS:
        done = {each.diversity for each in whole if (each.protocol, each.dataset) == (PAPER.name, dataset)}
        if left := [level for level in ("low", "medium", "high") if level not in done]:
            levels = " ".join(f"--diversity {level}" for level in (left if done else ["all"]))
            selectors = f"--protocol paper {methods} --dataset {dataset} {levels}"
            commands[dataset] = f"oodbench tune {selectors}\noodbench run {selectors} --trials 5"
    return commands
