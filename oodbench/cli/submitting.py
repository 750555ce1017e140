"""`oodbench new`, `submit`, `check` and `accept`."""

from pathlib import Path
from typing import Annotated

import typer

from oodbench.cli import options as o
from oodbench.cli.arguments import to_options

app = typer.Typer()

BoardFolder = Annotated[
    Path | None,
    typer.Option("--board", metavar="DIR", help="Default: ./baselines, or else the reference records."),
]
LiveFiles = Annotated[
    list[Path] | None,
    typer.Option("--method", metavar="FILE.py", help="Check this file, in place of any copy on the board."),
]

TEMPLATE = '''import torch.nn.functional as F

import oodbench


@oodbench.register("{name}")
class {title}(oodbench.Method):
    """Cross-entropy against softened targets."""

    smoothing: float = oodbench.tunable(0.1, grid=(0.05, 0.2), minimum=0, maximum=1)

    def loss(self, model, batch):
        # batch has images, categories, conditions, indices and progress.
        features = model.features(batch.images)
        logits = model.classify(features)
        return F.cross_entropy(logits, batch.categories, label_smoothing=self.smoothing)
'''


@app.command()
def new(name: str) -> None:
    """Write NAME.py, a working method to start from."""
    from oodbench.errors import UsageError
    from oodbench.methods.registry import check_name, method_names

    name = name.removesuffix(".py")
    check_name(name)
    if name in method_names():
        raise UsageError(f"the method name {name!r} is taken. Choose another.")
    title = name.replace("-", "_").title().replace("_", "")
    try:
        with Path(f"{name}.py").open("x", encoding="utf-8") as file:
            file.write(
                TEMPLATE.format(
                    name=name, title=title if title not in ("F", "None", "True", "False") else "MyMethod"
                )
            )
    except OSError as error:
        raise UsageError(f"cannot write {name}.py: {error.strerror}.") from None
    print(f"Wrote {name}.py. Compare it with the baseline:\n  oodbench run --method {name}.py")


@app.command()
def submit(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE.py")],
    author: Annotated[str, typer.Option(metavar="TEXT", help="Shown on the leaderboard.")] = "",
    reference: Annotated[
        str, typer.Option(metavar="TEXT", help="The paper or page that describes the method.")
    ] = "",
    uses: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="augmentation; or, for the open ranking, condition-augmentation, changed-network or "
            "pretrained-weights. Repeatable.",
        ),
    ] = None,
    to: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the method's folder.")] = Path(
        "submissions"
    ),
    dataset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|all", help="Repeatable. Without this or --diversity: the ranked settings."
        ),
    ] = None,
    diversity: Annotated[list[str] | None, typer.Option(metavar="LEVEL|all", help="Repeatable.")] = None,
    device: o.Device = None,
    precision: o.Precision = None,
    workers: o.Workers = None,
    slurm: o.Slurm = None,
    out: o.Out = "results",
) -> None:
    """Put a method on a leaderboard. It is checked, tuned and trained in each of the board's settings."""
    from oodbench.checks import publishing
    from oodbench.results.entries import Entry
    from oodbench.results.store import read

    folder = publishing.submit(file, to, author, reference, uses or [], to_options(context.params))
    print(f"Wrote {folder}. Check it with:\n  oodbench check --board {to}")
    if not read(folder / "entry.json", Entry).author:
        print(f"It names no author: add one to {folder / 'entry.json'}, or give --author.")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def check(context: typer.Context, board: BoardFolder = None, files: LiveFiles = None) -> None:
    """Check a leaderboard. Other arguments go to pytest: -k, -x, --lf, --junitxml, --retrain PATTERN, ..."""
    import pytest

    from oodbench.locations import cache_folder, reference_board, write_atomically
    from oodbench.protocol.hashing import digest

    folder = (board or reference_board()).absolute()
    page = folder.parent / "leaderboard.md"
    arguments = (
        str(folder),
        [str(file.absolute()) for file in files or ()],
        str(page) if (folder / "board.json").exists() else None,
    )
    # One place per board, so that --lf finds the last run, and no configuration of another project applies.
    home = cache_folder() / "checks" / digest(arguments)
    write_atomically(home / "board.py", f"import oodbench\n\nboard = oodbench.Board{arguments!r}\n".encode())
    write_atomically(home / "pytest.ini", b"[pytest]\n")
    # oodbench is imported too early for pytest to rewrite, and pytest-benchmark would leave a folder here.
    flags = ["--import-mode=importlib", "--assert=plain", "-p", "no:benchmark"]
    status = pytest.main([str(home / "board.py"), "-c", str(home / "pytest.ini"), *flags, *context.args])
    raise typer.Exit(status if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else 2)


@app.command()
def accept(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[METHOD]...", help="Retrain these even if their checks pass."),
    ] = None,
    board: Annotated[Path, typer.Option("--board", metavar="DIR")] = Path("baselines"),
    files: LiveFiles = None,
    device: o.Device = None,
    precision: o.Precision = None,
    workers: o.Workers = None,
    slurm: o.Slurm = None,
    out: o.Out = "results",
) -> None:
    """Accept an intended change. Methods whose checks fail are tuned and trained again."""
    from oodbench.checks import accepting

    retrained = accepting.accept(board, list(map(Path, files or ())), names or [], to_options(context.params))
    print(f"Retrained {', '.join(retrained)}." if retrained else "Every entry passes; nothing was retrained.")
