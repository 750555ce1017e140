"""Tables as text, Markdown, CSV, LaTeX or JSON."""

import csv
import difflib
import io
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import msgspec
from tabulate import tabulate

from oodbench.errors import UsageError, unknown
from oodbench.protocol.protocols import TUNING_TRIAL
from oodbench.results import text
from oodbench.results.leaderboard import PlainComparison, Table
from oodbench.results.reference_gains import load_reference_gains
from oodbench.results.sections import (
    LEGEND,
    WORDS,
    Section,
    entries_section,
    make_run_section,
    number,
    sections,
)
from oodbench.results.standings import Standings, load_standings
from oodbench.results.statistics import Estimate
from oodbench.results.store import collector_paused
from oodbench.results.tuning import Tuning

# The leading columns of CSV and JSON. Their order is public, so new fields are appended after the row's.
_TABLE_FIELDS = (
    "dataset",
    "diversity",
    "protocol",
    "protocol_version",
    "model",
    "pretrained",
    "image_shape",
    "train_size",
    "data_digest",
)


def _grid(section: Section, form: str, escape: Callable[[str], str]) -> str:
    cells = [list(map(escape, row)) for row in section.cells]
    align = ["left" if name in WORDS else "right" for name in section.columns]
    return tabulate(cells, list(map(escape, section.columns)), form, colalign=align, disable_numparse=True)


def as_text(tables: Sequence[Table], bundled_methods: Collection[str] = ()) -> str:
    """The tables that end a run. Rows of `bundled_methods` also get the reference's gain, if one matches."""
    shown = [make_run_section(table, load_reference_gains(table, bundled_methods)) for table in tables]
    return "\n".join(
        f"\n{text.printable(each.title)}\n{_grid(each, 'simple', text.printable)}" for each in shown
    )


def _markdown(standings: Standings) -> str:
    def written(each: Section) -> list[str]:
        return [
            f"## {text.markdown(each.title)}",
            text.markdown(each.caption),
            _grid(each, "pipe", text.markdown) if each.cells else "",
        ]

    parts = ["# Leaderboard", f"Generated from records by `oodbench leaderboard`. {LEGEND}"]
    parts += [part for each in sections(standings) for part in written(each)]
    if standings.not_run:
        commands = "\n".join(standings.not_run.values())
        words = "These commands run what is missing. They need a GPU."
        parts += ["## The rest of the paper protocol", words, f"```sh\n{commands}\n```"]
    if standings.entries:
        parts += written(entries_section(standings.entries))
    return "\n\n".join(filter(None, parts)) + "\n"


def _latex(standings: Standings) -> str:
    return "\n".join(
        f"\\begin{{table}}\n\\centering\n\\caption{{{text.latex(f'{each.title}. {each.caption}'.strip())}}}\n"
        f"{_grid(each, 'latex_raw', text.latex)}\n\\end{{table}}\n"
        for each in (*sections(standings), entries_section(standings.entries))
        if each.cells
    )


def _flat(standings: Standings) -> list[dict]:
    """One mapping per row, with unrounded numbers."""
    about = {each.method: each for each in standings.entries}
    rows = []
    for table in standings.rankings + standings.tables + standings.model_tables:
        table_fields = {key: getattr(table, key) for key in _TABLE_FIELDS}
        for row in table.rows.values():
            flat = table_fields | msgspec.structs.asdict(row)
            last = _estimate("gain_recomputed", flat.pop("gain_recomputed"))
            last |= _flatten_plain_comparison(flat.pop("plain")) | {"ranking": table.ranking}
            flat |= _estimate("ood_accuracy", row.ood_accuracy) | _estimate("gain", row.gain)
            for key in ("description", "author", "reference", "uses"):
                flat[key] = getattr(about.get(row.method), key, None)
            rows.append(flat | last)
    return rows


def _flatten_plain_comparison(plain: PlainComparison | None) -> dict[str, object]:
    return _estimate("gain_same_cost", plain.gain if plain else None) | {
        "plain_methods": plain.methods if plain else None,
        "plain_cost": plain.cost if plain else None,
        "plain_cost_ratio_min": plain.cost_ratios[0] if plain else None,
        "plain_cost_ratio_max": plain.cost_ratios[1] if plain else None,
    }


def _estimate(name: str, value: Estimate | None) -> dict[str, object]:
    return {name: value.mean if value else None, f"{name}_half_width": value.half_width if value else None}


def _csv(standings: Standings) -> str:
    def cell(value: object) -> object:
        if isinstance(value, dict | list | tuple):
            return msgspec.json.encode(value).decode()
        return text.spreadsheet(value) if isinstance(value, str) else value

    rows, output = _flat(standings), io.StringIO()
    csv.writer(output, lineterminator="\n").writerows([*rows[:1], *(map(cell, row.values()) for row in rows)])
    return output.getvalue()


def _json(standings: Standings) -> str:
    return msgspec.json.format(msgspec.json.encode(_flat(standings))).decode() + "\n"


FORMATS = {"md": _markdown, "csv": _csv, "latex": _latex, "json": _json}


@collector_paused()
def leaderboard(folder: Path, form: str = "md", beside_reference: bool = True) -> str:
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    return FORMATS[form](load_standings(folder, beside_reference))


def differences(folder: Path, page: Path) -> str:
    """How a page differs from what the records generate; empty if it does not."""
    if not page.is_file():
        raise UsageError(f"{page} does not exist. Write it with: oodbench leaderboard {folder} > {page}")
    found = page.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    lines = difflib.unified_diff(
        leaderboard(folder).splitlines(), found, "expected", f"found in {page}", n=0, lineterm=""
    )
    return "\n".join(lines)


def tunings_as_text(tunings: Sequence[Tuning]) -> str:
    parts = []
    for each in tunings:
        cells = [
            [
                *point.values.values(),
                number(point.ind_accuracy),
                number(point.ood_accuracy) or "diverged",
                "chosen" * (point.values == each.values),
            ]
            for point in each.points
        ]
        heading = text.printable(f"{each.dataset}/{each.diversity}/{each.method}, trial {TUNING_TRIAL}")
        parts.append(
            f"\n{heading}\n{tabulate(cells, [*each.values, 'InD', 'OoD', ''], disable_numparse=True)}"
        )
    return "\n".join(parts)
