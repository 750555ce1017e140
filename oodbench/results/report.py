"""One self-contained HTML page of a folder's tables, analyses and figures."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path

import jinja2

from oodbench.locations import write_atomically
from oodbench.results import analyses, figures, sections
from oodbench.results.leaderboard import Table
from oodbench.results.standings import Standings, by_network


@dataclass(frozen=True)
class Study:
    """The tables of one protocol and model, and their figures."""

    tables: list[Table]
    panels: list[figures.Panel]


def studies_of(standings: Standings) -> list[Study]:
    return [Study(tables, figures.draw(tables)) for tables in by_network(standings.tables)]


def page(standings: Standings, studies: list[Study]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oodbench.results", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    # As an image, nothing inside a figure can act on the page.
    environment.filters["image"] = lambda panel: (
        "data:image/svg+xml;base64," + base64.b64encode(panel.encode("svg")).decode()
    )
    template = environment.get_template("report.html")
    return template.render(standings=standings, studies=studies, sections=sections, analyses=analyses)


def save_figures(studies: list[Study], folder: Path, form: str) -> int:
    """Returns the number of files."""
    names: set[str] = set()
    for study in studies:
        for panel in study.panels:
            words = (
                panel.kind,
                sections.network(study.tables[0]),
                panel.subject,
                panel.title * (panel.kind == "cells"),
            )
            name = re.sub(r"[^\w=]+", "-", " ".join(words))[:200].strip("-")
            name += f"-{len(names)}" * (name in names)
            names.add(name)
            write_atomically(folder / f"{name}.{form}", panel.encode(form))
    return len(names)
