"""The `oodbench` command. Modules import what they need inside each command, so that --help is instant."""

import signal
import sys
from typing import Annotated

import typer

from oodbench import __version__
from oodbench.cli import data, looking, submitting, training
from oodbench.errors import CaseFailure, UsageError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for commands in (training, looking, submitting):
    app.add_typer(commands.app)
app.add_typer(data.app, name="data")


@app.callback(invoke_without_command=True)
def about(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """How well do image classifiers handle unseen combinations of a category and a condition?"""
    if version:
        print(f"oodbench {__version__}")
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="oodbench")
    except (UsageError, CaseFailure) as error:
        from oodbench.results.text import printable

        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as exit_:
        if exit_.code in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        raise
