"""Rankings: the means of each method over several scenarios of one protocol version and model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from oodbench.results.entries import Pair
from oodbench.results.leaderboard import Table, ranked_rows
from oodbench.results.pairing import Contender

OVERALL = "all"  # the name and the dataset of the main ranking, and the diversity of every ranking
OPEN_NOTE = "These entries change the network, use pretrained weights, or imitate the held-out condition."


@dataclass(frozen=True)
class RankingGroup:
    """A ranking, its open counterpart, and the tables that they average."""

    name: str
    tables: list[Table]
    rankings: list[Table]


def make_ranking_group(
    name: str,
    tables: list[Table],
    note: str | None,
    missing_scenarios: Sequence[Pair] = (),
    expected_contenders: Iterable[Contender] = (),
) -> RankingGroup:
    """Rank the contenders of `tables`. The notes name those that lack a scenario, which are not ranked.

    `missing_scenarios` belong to the ranking but have no table, so every contender lacks them.
    `expected_contenders` are named even if they are in none of `tables`.
    """
    contenders = dict.fromkeys([*(key for table in tables for key in table.rows), *expected_contenders])
    scenarios = [*map(get_scenario, tables), *missing_scenarios]
    rankings = []
    for is_open in (False, True):
        complete, exclusions = {}, []
        for contender in (key for key in contenders if key.is_open == is_open):
            lines = [table.lines[contender] for table in tables if contender in table.lines]
            lacking = [get_scenario(table) for table in tables if contender not in table.lines]
            if lacking := [*lacking, *missing_scenarios]:
                if not contender.is_reference:
                    exclusions.append(
                        f"{contender.label}, which has no record of {_format_scenarios(lacking)}"
                    )
            elif not set.intersection(*(set(line.records) for line in lines)):
                exclusions.append(f"{contender.label}, which has no one trial in all settings")
            else:
                complete[contender] = lines
        # A board declares its named rankings, so they are shown even if they only name who is not ranked.
        if not complete and not (exclusions and name != OVERALL):
            continue
        notes = [f"Means over {_format_scenarios(scenarios)}.", OPEN_NOTE if is_open else note]
        rankings.append(
            msgspec.structs.replace(
                tables[0],
                dataset=OVERALL if name == OVERALL else f"{OVERALL}:{name}",
                diversity=OVERALL,
                image_shape=(0, 0, 0),
                train_size=0,
                data_digest="",
                rows=ranked_rows(complete) if complete else {},
                lines={},
                notes=[*filter(None, notes), *(f"Not ranked: {reason}." for reason in exclusions)],
                ranking=name,
                is_open_ranking=is_open,
            )
        )
    return RankingGroup(name, tables, rankings)


def get_scenario(table: Table) -> Pair:
    return table.dataset, table.diversity


def _format_scenarios(scenarios: Iterable[Pair]) -> str:
    diversities = defaultdict(list)
    for dataset, diversity in scenarios:
        diversities[dataset].append(diversity)
    return ", ".join(f"{dataset} ({', '.join(names)})" for dataset, names in diversities.items())
