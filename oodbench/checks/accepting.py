"""Accepting an intended change: whatever it makes fail is trained again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from oodbench.checks import consistency
from oodbench.checks.failure import CheckFailed
from oodbench.checks.inspection import Inspection, Place, lock_file
from oodbench.checks.publishing import Update, publish
from oodbench.data.locks import Lock, lock_dataset, write_lock
from oodbench.errors import UsageError, unknown
from oodbench.locations import PACKAGE, write_atomically
from oodbench.protocol.hashing import digest
from oodbench.results import render
from oodbench.results.entries import Entry, Setting
from oodbench.results.store import read
from oodbench.runner.options import Options
from oodbench.runner.session import Session


def accept(folder: Path, live_files: Sequence[Path], named: Sequence[str], options: Options) -> list[str]:
    """Retrain the named methods, and others where their checks fail. Returns the names of them all."""
    board = Inspection(folder, live_files)
    for name in named:
        if name not in board.methods:
            raise unknown("method on this board", name, board.methods)
    _relock(board)
    # Results are stored by oodbench's version, which an edit does not change. This folder is per edit.
    stamp = digest([file.read_bytes() for file in sorted(PACKAGE.rglob("*.py"))])
    session = Session(replace(options, out=Path(options.out) / f".accept-{stamp}"))
    retrained: set[tuple[str, Setting]] = set()

    def due(name: str) -> list[Setting]:
        listed = (*board.settings_of(name), *board.extras_of(name))
        left = [setting for setting in listed if (name, setting) not in retrained]
        return [setting for setting in left if name in named or not _passes(board, name, setting)]

    while concerned := {name: settings for name in board.methods if (settings := due(name))}:
        session.reporter.say(f"retraining {', '.join(concerned)}")
        publish(
            [Update(board.method(name), _entry(board, name), concerned[name]) for name in concerned],
            folder,
            session,
        )
        retrained |= {(name, setting) for name in concerned for setting in concerned[name]}
        board = Inspection(folder, live_files)  # new searches can change the methods that build on them
    if (page := folder.absolute().parent / "leaderboard.md").exists():
        write_atomically(page, render.leaderboard(folder).encode())
    return sorted({name for name, _ in retrained})


def _passes(board: Inspection, method: str, setting: Setting) -> bool:
    try:
        for trial in setting.trial_numbers:
            board.check_consistency(place := Place(setting, method, trial))
            board.check_replay(place)
    except (CheckFailed, UsageError):
        return False
    return True


def _entry(board: Inspection, name: str) -> Entry:
    if name not in board.entries:
        raise UsageError(
            f"{board.folder / name / 'entry.json'} is missing. Restore it, or submit the method again."
        )
    pairs = [(each.dataset, each.diversity) for each in board.settings_of(name)]
    return msgspec.structs.replace(
        board.entries[name],
        description=board.method(name).summary,
        settings=pairs,
        extras=board.extras_of(name),
    )


def _relock(board: Inspection) -> None:
    """Bring the locks beside the board up to date, having made sure that the new splits leak nothing."""
    settings = {setting for method in board.methods for setting in board.settings_of(method)}
    for setting in settings:
        for trial in setting.trial_numbers:
            consistency.check_split(board.scenario(setting), trial)
    for dataset, scenario in {each.dataset: board.scenario(each) for each in settings}.items():
        path = lock_file(board.folder, dataset)
        if path.is_file() and path.is_relative_to(board.folder.absolute().parent):
            old, new = read(path, Lock), lock_dataset({scenario.protocol.name: scenario.dataset})
            write_lock(path, msgspec.structs.replace(new, data=old.data | new.data, sets=old.sets | new.sets))
