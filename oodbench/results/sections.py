"""The tables of a page as cells of text, the same in every format."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from oodbench.protocol.protocols import PROTOCOLS
from oodbench.results.entries import Entry
from oodbench.results.leaderboard import Row, Table
from oodbench.results.pairing import Contender, is_same_cost
from oodbench.results.rankings import OVERALL, RankingGroup
from oodbench.results.standings import Standings
from oodbench.results.statistics import Estimate

LEGEND = (
    "Accuracies are in %, as means over trials; ± gives the 95 % t-interval, from three trials on. "
    "A ranking's interval treats its datasets as fixed strata: it is about these datasets, not about others. "
    "Gain is OoD accuracy over the baseline's, paired by trial. "
    "'Gain, same cost' is over the cheapest plain training (baseline or late_stopping) that costs at least "
    "as much as the method, or else over the most expensive; where the costs differ, '(vs 1.5x)' says that "
    "the plain training cost 1.5 times as much as the method, and a range spans the scenarios. "
    "Top marks the best method, and those that a paired t-test with Holm's correction cannot tell from it; "
    "so a method with noisy trials can be marked although its mean is low. "
    "'BN recomputed' scores the same weights, the baseline's too, with BN statistics taken afresh from the "
    "training set: a gain that vanishes there only repairs lagging statistics. "
    "Cost counts images through the network in training, relative to the baseline."
)


def number(value: float | None, form: str = ".1f") -> str:
    return "" if value is None else format(value, "z" + form if form[0] != "+" else "+z" + form[1:])


def _interval(value: Estimate | None, form: str = ".1f") -> str:
    if value is None:
        return ""
    return number(value.mean, form) + ("" if value.half_width is None else f" ± {value.half_width:.1f}")


def _format_same_cost_gain(row: Row) -> str:
    if row.plain is None:
        return ""
    gain = _interval(row.plain.gain, "+.1f")
    if all(map(is_same_cost, row.plain.cost_ratios)):
        return gain
    ratios = dict.fromkeys(number(ratio, ".1f" if ratio >= 0.1 else ".1g") for ratio in row.plain.cost_ratios)
    return f"{gain} (vs {'-'.join(ratios)}x)"


def _trials(row: Row) -> str:
    first, last = row.trials[0], row.trials[-1]
    unbroken = len(row.trials) > 2 and last - first + 1 == len(row.trials)
    return f"{first}-{last}" if unbroken else ", ".join(map(str, row.trials))


COLUMNS: dict[str, Callable[[Row], str]] = {
    "Method": lambda row: row.method + " (open)" * row.is_open + " (reference)" * row.is_reference,
    "Top": lambda row: "yes" * bool(row.tied_with_best),
    "OoD": lambda row: _interval(row.ood_accuracy),
    "Gain": lambda row: _interval(row.gain, "+.1f"),
    "Gain, same cost": _format_same_cost_gain,
    "InD": lambda row: number(row.ind_accuracy),
    "Degradation": lambda row: number(row.degradation),
    "OoD, BN recomputed": lambda row: number(row.ood_accuracy_recomputed),
    "Gain, BN recomputed": lambda row: _interval(row.gain_recomputed, "+.1f"),
    "SI": lambda row: number(row.si_score, ".2f"),
    "Cost": lambda row: number(row.cost),
    "Trials": _trials,
    "Values": lambda row: row.values,
}
RUN_COLUMNS = ("Method", "InD", "OoD", "Degradation", "Gain", "Trials", "Values")
REFERENCE_GAIN_COLUMN = "Reference gain (5 trials)"
ENTRY_COLUMNS = ("Method", "What it does", "Author", "Reference", "Uses")
WORDS = (*ENTRY_COLUMNS, "Model", "Top", "Trials", "Values")  # the other columns hold numbers


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    columns: Sequence[str]
    cells: list[list[str]]


def title(table: Table) -> str:
    if table.ranking is not None:
        return _format_ranking_title(
            "Open ranking" if table.is_open_ranking else "Ranking", table.ranking, table
        )
    return f"{table.dataset}, {table.diversity} diversity{_format_protocol_suffix(table)}"


def _format_ranking_title(prefix: str, ranking: str, table: Table) -> str:
    return prefix + f": {ranking}" * (ranking != OVERALL) + _format_protocol_suffix(table)


def _format_protocol_suffix(table: Table) -> str:
    """Empty for the current version of the `quick` protocol."""
    version = _format_version_suffix(table.protocol, table.protocol_version)
    return f", {table.protocol} protocol{version}" if version or table.protocol != "quick" else ""


def _format_version_suffix(protocol: str, version: int) -> str:
    """Empty for the current version of `protocol`."""
    return "" if protocol in PROTOCOLS and PROTOCOLS[protocol].version == version else f" v{version}"


def network(table: Table) -> str:
    return f"{table.protocol} protocol v{table.protocol_version}, {_model(table)}"


def _model(table: Table) -> str:
    return table.model + " pretrained" * table.pretrained


def caption(table: Table) -> str:
    height, width, _ = table.image_shape
    data = f", {table.train_size} training images of {height} x {width}, data {table.data_digest[:8]}"
    return " ".join([f"The {network(table)}{data * (table.ranking is None)}.", *table.notes])


def section_of(table: Table, columns: Sequence[str] = tuple(COLUMNS)) -> Section:
    cells = [[COLUMNS[name](row) for name in columns] for row in table.rows.values()]
    return Section(title(table), caption(table), columns, cells)


def make_run_section(table: Table, reference_gains: Mapping[Contender, Estimate]) -> Section:
    """The table that ends a run. It has a column for `reference_gains` unless that is empty."""
    section = section_of(table, RUN_COLUMNS)
    if not reference_gains:
        return section
    index = RUN_COLUMNS.index("Gain") + 1
    cells = [
        [*row[:index], _interval(reference_gains.get(contender), "+.1f"), *row[index:]]
        for contender, row in zip(table.rows, section.cells, strict=True)
    ]
    columns = [*RUN_COLUMNS[:index], REFERENCE_GAIN_COLUMN, *RUN_COLUMNS[index:]]
    return Section(section.title, section.caption, columns, cells)


def sections(standings: Standings) -> list[Section]:
    """The rankings first, then all settings at a glance, and then each in full."""
    return [
        *map(section_of, standings.rankings),
        *(section for group in standings.ranking_groups for section in _overview(group)),
        *map(section_of, standings.tables),
        *_models(standings.tables + standings.model_tables),
    ]


def _overview(group: RankingGroup) -> list[Section]:
    tables, order = group.tables, [contender for ranking in group.rankings for contender in ranking.rows]
    cells = [
        [each.label, *(number(table.rows[each].ood_accuracy.mean) for table in tables)] for each in order
    ]
    columns = ["Method", *(f"{table.dataset} {table.diversity}" for table in tables)]
    heading = _format_ranking_title("OoD accuracy by setting", group.name, tables[0])
    return [Section(heading, f"The {network(tables[0])}.", columns, cells)] if order else []


def _models(tables: Sequence[Table]) -> list[Section]:
    """The baseline's scores, in each setting where it was run with more than one model."""
    settings: dict[tuple, dict[str, Row]] = defaultdict(dict)
    for table in sorted(tables, key=lambda each: not each.has_own_model):
        if rows := [row for each, row in table.rows.items() if each.label == "baseline"]:
            key = table.dataset, table.diversity, table.protocol, table.protocol_version, table.data_digest
            settings[key][_model(table)] = rows[0]
    compared = {key: rows for key, rows in settings.items() if len(rows) > 1}
    if not compared:
        return []
    scores: list[Callable[[Row], str]] = [COLUMNS["OoD"], COLUMNS["OoD, BN recomputed"], COLUMNS["InD"]]
    cells = [
        [
            model,
            *(
                " / ".join(each(rows[model]) for each in scores) if model in rows else ""
                for rows in compared.values()
            ),
        ]
        for model in dict.fromkeys(model for rows in compared.values() for model in rows)
    ]
    columns = [
        "Model",
        *(
            f"{dataset} {diversity}, {protocol}{_format_version_suffix(protocol, version)}"
            for dataset, diversity, protocol, version, _ in compared
        ),
    ]
    words = "The baseline with each model: OoD / OoD with BN recomputed / InD. Not part of the ranking."
    return [Section("Models", words, columns, cells)]


def entries_section(entries: Sequence[Entry]) -> Section:
    cells = [
        [each.method, each.description, each.author, each.reference, ", ".join(each.uses)] for each in entries
    ]
    return Section("Methods", "", ENTRY_COLUMNS, cells)
