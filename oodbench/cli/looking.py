"""The commands that train nothing: `list`, `split`, `leaderboard` and `report`."""

from pathlib import Path
from typing import Annotated, TextIO

import typer

from oodbench.cli import options as o
from oodbench.cli.arguments import print_json, results_only, to_options

app = typer.Typer()

Results = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="Default: ./results, or else the reference records.")
]
Reference = Annotated[bool, typer.Option(help="Show the reference rows beside your own.")]


@app.command("list")
def list_(
    kind: Annotated[str, typer.Argument(metavar="methods|datasets|models")],
    wildcard: Annotated[str, typer.Argument(help="Only the names that match, such as 'resnet*'.")] = "*",
) -> None:
    """List what can be run."""
    from fnmatch import fnmatchcase

    from oodbench.errors import unknown

    listers = {"methods": _methods, "datasets": _datasets, "models": _models}
    if kind not in listers:
        raise unknown("kind", kind, listers)
    with results_only() as output:
        headers, rows = listers[kind]()
        _print_table([row for row in rows if fnmatchcase(row[0], wildcard)], headers, output)


def _print_table(rows: list[list[str]], headers: list[str], output: TextIO) -> None:
    from tabulate import tabulate

    from oodbench.results.text import printable

    cells = [list(map(printable, row)) for row in rows]
    print(
        tabulate(
            cells, list(map(printable, headers)), "simple" if headers else "plain", disable_numparse=True
        ),
        file=output,
    )


def _methods() -> tuple[list[str], list[list[str]]]:
    from oodbench.errors import UsageError
    from oodbench.methods.registry import find_method, method_names

    rows = []
    for name in method_names():
        try:
            info = find_method(name)
            rows.append([name, " ".join(info.settings), info.summary])
        except UsageError as error:
            rows.append([name, "BROKEN", str(error).splitlines()[0]])
    return ["method", "settings", "what it does"], rows


def _datasets() -> tuple[list[str], list[list[str]]]:
    from oodbench.data.registry import describe_datasets

    rows = [[row.name, row.grid, "yes" if row.ready else "no", row.how] for row in describe_datasets()]
    return ["dataset", "grid", "ready", "how to get it"], rows


def _models() -> tuple[list[str], list[list[str]]]:
    from oodbench.models.probe import model_names

    return [], [[name] for name in model_names()]


@app.command()
def split(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="NAME|PATH")],
    diversity: o.Diversity = None,
    trial: o.Trial = 1,
    protocol: o.Protocol = "quick",
    image_size: o.ImageSize = None,
    pattern: o.Pattern = None,
    columns: o.Columns = None,
    bins: o.Bins = None,
    train_size: o.TrainSize = None,
    test_size: o.TestSize = None,
    levels: o.Levels = None,
    json: o.Json = False,
) -> None:
    """Show a trial's seen cells and its sets."""
    from oodbench.data.registry import load_dataset
    from oodbench.data.splits import describe_images, make_split
    from oodbench.results.text import printable

    with results_only() as output:
        dataset = load_dataset(to_options(context.params).data_request(source))
        drawn = make_split(dataset, diversity, trial)
        for note in (*dataset.notes, *drawn.notes):
            print(printable(f"note: {note}"))
        if json:
            sets = {name: describe_images(dataset, images.indices) for name, images in drawn.sets.items()}
            return print_json({"cells": drawn.cells, **sets}, output)
        print(
            printable(f"{dataset.name}, {drawn.diversity} diversity, trial {trial}\n"),
            end="\n\n",
            file=output,
        )
        marks = [
            [name, *("seen" if seen else "." if usable else "" for seen, usable in zip(*rows, strict=True))]
            for name, *rows in zip(dataset.categories, drawn.seen, dataset.usable, strict=True)
        ]
        _print_table(marks, ["", *dataset.conditions], output)
        print(file=output)
        counts = [
            [name, str(len(images)), str(len(set(dataset.groups[images.indices]))), drawn.digests[name]]
            for name, images in drawn.sets.items()
        ]
        _print_table(counts, ["set", "images", "groups", "digest"], output)


def _folder(given: Path | None, own_first: bool = True) -> Path:
    from oodbench.locations import reference_board

    return given or (Path("results") if own_first and Path("results").is_dir() else reference_board())


@app.command()
def leaderboard(
    folder: Results = None,
    form: Annotated[str, typer.Option("--format", metavar="md|csv|latex|json")] = "md",
    reference: Reference = True,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Fail unless the leaderboard.md beside DIR, or the reference one, is up to date.",
        ),
    ] = False,
) -> None:
    """Print the tables of a folder of records."""
    from oodbench.results import render

    folder = _folder(folder, own_first=not check)
    if not check:
        typer.echo(render.leaderboard(folder, form, reference).encode(), nl=False)
        return
    page = folder.absolute().parent / "leaderboard.md"
    if difference := render.differences(folder, page):
        typer.echo(f"{difference}\n\nTo write it again: oodbench leaderboard {folder} > {page}")
        raise typer.Exit(1)
    typer.echo(f"{page} is what the records generate.")


@app.command()
def report(
    folder: Results = None,
    output: Annotated[Path, typer.Option(metavar="FILE.html")] = Path("report.html"),
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save each figure there.")] = None,
    form: Annotated[str, typer.Option("--format", metavar="pdf|png", help="Of those figures.")] = "pdf",
    reference: Reference = True,
) -> None:
    """Write one HTML page of tables, analyses and figures."""
    from oodbench.errors import UsageError, unknown
    from oodbench.locations import write_atomically
    from oodbench.results.report import page, save_figures, studies_of
    from oodbench.results.standings import load_standings

    if form not in ("pdf", "png"):
        raise unknown("format", form, ("pdf", "png"))
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output {output}: the report is a web page, so end its name in .html.")
    source = _folder(folder)
    standings = load_standings(source, reference)
    studies = studies_of(standings)
    try:
        write_atomically(output, page(standings, studies).encode())
        print(f"Wrote {output} from the records in {source}.")
        if figures:
            print(f"Wrote {save_figures(studies, figures, form)} figures to {figures}.")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}.") from None
