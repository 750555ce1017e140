"""Errors that the user can mend, and how they are worded."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

from oodbench.locations import is_users_file


class UsageError(ValueError):
    """Wrong usage or input. The command line prints the message alone and exits with status 2."""


class CaseFailure(RuntimeError):
    """A result that was needed could not be had. The command line exits with status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest ones that do."""
    names = sorted(known)
    message = f"unknown {kind} {name!r}."
    if close := difflib.get_close_matches(name, names):
        message += f" Did you mean {' or '.join(close)}?"
    if len(names) <= 30:
        message += f" Choose from: {', '.join(names)}."
    return UsageError(message)


def explain(error: BaseException) -> str:
    """An exception in a few lines, led by the last line of the user's own code that it passed through."""
    summary = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        return f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}\n    {(error.text or '').strip()}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users_file(Path(frame.filename))]
    if not own:
        return summary
    return f"{own[-1].filename}:{own[-1].lineno}: {summary}\n    {own[-1].line}"
