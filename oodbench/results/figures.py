"""The paper's figures for any tables of one protocol and model, each small enough for a phone or a column."""

import io
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from oodbench.results.analyses import si_correlation, si_points
from oodbench.results.leaderboard import Table
from oodbench.results.pairing import Contender
from oodbench.results.record import Record
from oodbench.results.statistics import estimate
from oodbench.results.text import printable

STYLE: dict = {
    "font.size": 9,
    "axes.titlesize": 10,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,  # a label may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "oodbench",
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fa3", "#8c6d31", "#b8a800")
MARKERS = "osD^vP"
MAX_TICKS = 20
CELL_CORNERS = 0.42 * np.array(
    [(-1, -1), (1, -1), (1, 1), (-1, 1)]
)  # of an outline, around the cell's centre
OOD = "OoD accuracy (%)"
Looks = dict[Contender, dict]


@dataclass(frozen=True)
class Panel:
    kind: str  # degradation, methods, curves, si or cells
    subject: str  # the dataset or setting, if it is about one
    title: str
    figure: Figure

    def encode(self, form: str) -> bytes:
        output = io.BytesIO()
        with matplotlib.rc_context(STYLE):
            undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
            self.figure.savefig(output, format=form, metadata=undated)
        return output.getvalue()


def draw(tables: Sequence[Table]) -> list[Panel]:
    contenders = sorted(
        {each for table in tables for each in table.rows}, key=lambda each: (each.method != "baseline", each)
    )
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    looks = {
        each: dict(
            zip(("color", "marker"), next(styles) if place else ("#444444", "X"), strict=True),
            label=printable(each.label),
        )
        for place, each in enumerate(contenders)
    }
    by_dataset = defaultdict(list)
    for table in tables:
        by_dataset[table.dataset, table.data_digest].append(table)
    with matplotlib.rc_context(STYLE):
        return [
            *(panel for levels in by_dataset.values() for panel in _degradation(levels)),
            *(_methods(levels, looks) for levels in by_dataset.values()),
            *(_curves(table, looks) for table in tables),
            *_si(tables, looks),
            *(panel for table in tables for panel in _cells(table)),
        ]


def _panel(
    kind: str, subject: str, title: str, x: str, y: str, size: tuple[float, float] = (4.2, 3.4)
) -> tuple[Panel, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.set_title(textwrap.fill(printable(title), int(11 * size[0])))
    return Panel(kind, subject, title, figure), axes


def _legend(panel: Panel, axes: Axes) -> Panel:
    handles, labels = axes.get_legend_handles_labels()
    columns = 2 if max(map(len, labels), default=0) <= 28 else 1
    panel.figure.set_figheight(panel.figure.get_figheight() - 0.4 + 0.17 * -(-len(labels) // columns))
    panel.figure.legend(handles, labels, loc="outside lower center", ncols=columns)
    return panel


def _degradation(levels: list[Table]) -> Iterator[Panel]:
    """The paper's Figure 4."""
    baselines = [each for table in levels for each in table.rows if each.method == "baseline"]
    if not baselines:
        return
    baseline, dataset = (
        min(baselines, key=lambda each: (len(each.hand_set), -baselines.count(each))),
        levels[0].dataset,
    )
    levels = [table for table in levels if baseline in table.rows]
    panel, axes = _panel("degradation", dataset, f"{dataset}: {baseline.label}", "diversity", "accuracy (%)")
    for shift, name, colour in ((-0.19, "InD", "#b5bcc4"), (0.19, "OoD", COLOURS[0])):
        field = f"{name.lower()}_accuracy"
        means = [
            estimate([getattr(each, field) for each in table.lines[baseline].records.values()])
            for table in levels
        ]
        errors = [each.half_width or np.nan for each in means]
        axes.bar(
            np.arange(len(levels)) + shift,
            [each.mean for each in means],
            0.36,
            yerr=errors,
            color=colour,
            label=name,
        )
    axes.set_xticks(range(len(levels)), [table.diversity for table in levels])
    axes.set(ylim=(0, 100), xlim=(-0.7, len(levels) - 0.3))
    yield _legend(panel, axes)


def _methods(levels: list[Table], looks: Looks) -> Panel:
    """The paper's Figure 5."""
    panel, axes = _panel("methods", levels[0].dataset, levels[0].dataset, "diversity", OOD)
    present = [each for each in looks if any(each in table.rows for table in levels)]
    for place, contender in enumerate(present):
        points = [
            (
                x + 0.7 * ((place + 0.5) / len(present) - 0.5),
                row.ood_accuracy.mean,
                row.ood_accuracy.half_width or np.nan,
            )
            for x, table in enumerate(levels)
            if (row := table.rows.get(contender))
        ]
        places, means, errors = zip(*points, strict=True)
        axes.errorbar(places, means, errors, linestyle="", **looks[contender])
    axes.set_xticks(range(len(levels)), [table.diversity for table in levels])
    axes.set(xlim=(-0.5, len(levels) - 0.5), ylim=np.clip(axes.get_ylim(), 0, 100))
    axes.grid(axis="y", alpha=0.3)
    return _legend(panel, axes)


def _curves(table: Table, looks: Looks) -> Panel:
    """The paper's Figure 1."""
    setting = f"{table.dataset}, {table.diversity}"
    panel, axes = _panel("curves", setting, setting, "epoch", "accuracy (%): OoD solid, InD dotted")
    for contender in (each for each in looks if each in table.lines):
        points = defaultdict(list)
        for record in table.lines[contender].records.values():
            for point in () if record.selected else record.curve:
                points[point.epoch].append(point)
        if epochs := sorted(points):
            ood, ind = (
                [fmean(getattr(point, name) for point in points[epoch]) for epoch in epochs]
                for name in ("ood_accuracy", "ind_accuracy")
            )
            axes.plot(epochs, ood, markersize=3.5, **looks[contender])
            axes.plot(epochs, ind, ":", linewidth=1, color=looks[contender]["color"])
    axes.set(xlim=(0, None), ylim=(0, 100))
    return _legend(panel, axes)


def _si(tables: Sequence[Table], looks: Looks) -> Iterator[Panel]:
    """The paper's Figure 6."""
    if not (points := si_points(tables)):
        return
    r = si_correlation(tables)
    title = "SI score and OoD accuracy" + ("" if r is None else f": r = {r:.3f}, n = {len(points)}")
    panel, axes = _panel("si", "", title, "SI score", OOD)
    for contender, look in looks.items():
        if rows := [row for each, row in points if each == contender]:
            axes.scatter([row.si_score or 0 for row in rows], [row.ood_accuracy.mean for row in rows], **look)
    yield _legend(panel, axes)


def cell_accuracies(record: Record) -> np.ndarray:
    """(categories, conditions) in %; NaN where no image was tested."""
    correct, total = (
        np.sum([getattr(each, name) for each in record.counts.values()], axis=0)
        for name in ("correct", "total")
    )
    return 100 * correct / np.where(total, total, np.nan)


def _cells(table: Table) -> Iterator[Panel]:
    """One trial for each method, since every trial sees other cells."""
    for contender, line in table.lines.items():
        record = next(iter(line.records.values()))
        if record.selected:
            continue
        setting, title = f"{table.dataset}, {table.diversity}", f"{contender.label}, trial {record.trial}"
        category_count = len(record.categories)
        height = min(12, max(3.4, 1 + 0.05 * category_count))  # in inches; 200 rows are 3.6 points each
        panel, axes = _panel("cells", setting, title, "", "", (3.6, height))
        image = axes.imshow(
            cell_accuracies(record), cmap="viridis", vmin=0, vmax=100, aspect="auto", interpolation="none"
        )
        outlines = [
            CELL_CORNERS + np.array([record.conditions.index(condition), record.categories.index(category)])
            for category, condition in record.cells
        ]
        line_width = 1.2 if category_count <= MAX_TICKS else 0.6
        axes.add_collection(
            PolyCollection(outlines, facecolors="none", edgecolors="#d62728", linewidths=line_width),
            autolim=False,
        )
        for axis, names in ((axes.xaxis, record.conditions), (axes.yaxis, record.categories)):
            step = -(-len(names) // MAX_TICKS)
            axis.set_ticks(
                range(0, len(names), step), [printable(name)[:20] for name in names[::step]], fontsize=7
            )
        axes.tick_params("x", rotation=90)
        panel.figure.colorbar(image, label="accuracy (%)", shrink=3.4 / height)
        yield panel
