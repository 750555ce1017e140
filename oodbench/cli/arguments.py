"""Between the command line's words and the Python API's values."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from oodbench.runner.options import Options


def to_options(given: dict[str, Any]) -> "Options":
    """A command's parsed parameters as `Options`; those that only steer its output are passed over."""
    from dataclasses import fields

    from oodbench.protocol.settings import parse_assignments
    from oodbench.runner.options import Options

    names = {each.name for each in fields(Options)}
    values = {name: value for name, value in given.items() if name in names and value not in (None, (), [])}
    for name in values.keys() & {"set", "columns", "slurm"}:
        texts = list(values[name])
        setup = [text.partition("=")[2] for text in texts if name == "slurm" and text.startswith("setup=")]
        values[name] = parse_assignments(text for text in texts if not (setup and text.startswith("setup=")))
        values[name] |= {"setup": setup} if setup else {}
    return Options(**values)


@contextlib.contextmanager
def results_only() -> Iterator[TextIO]:
    """Gives standard output, and sends whatever a plug-in prints meanwhile to standard error."""
    output = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):
        yield output


def print_json(value: Any, output: TextIO) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value)), file=output)
