"""Which entries a change touches, and the sample of them that is retrained."""

import fnmatch
import subprocess
from collections.abc import Sequence
from pathlib import Path

from oodbench.checks.calibration import load_calibration
from oodbench.checks.inspection import Inspection, Place
from oodbench.checks.trajectories import group_by_trajectory
from oodbench.errors import UsageError
from oodbench.locations import PACKAGE
from oodbench.protocol.hashing import shuffled

DEPENDENCY_FILES = ("pyproject.toml", "constraints*.txt", "requirements*.txt", "*.lock")
_SHAPES_RESULTS = ("protocol", "data", "models", "training", "runner")
_SHARED_FILES = ("methods/base.py", "methods/context.py", "results/record.py", "results/si.py")


def changed_files(folder: Path, since: str) -> list[Path]:
    """The files that differ from where the branch left `since`, uncommitted ones included."""

    def git(*arguments: str) -> str:
        answer = subprocess.run(["git", "-C", str(folder), *arguments], capture_output=True, text=True)
        if answer.returncode:
            raise UsageError(f"cannot tell what changed since {since}: {answer.stderr.strip()}")
        return answer.stdout.strip()

    root = Path(git("rev-parse", "--show-toplevel"))
    base = git("merge-base", "--end-of-options", since, "HEAD")
    names = git("diff", "--name-only", "--no-renames", "--no-relative", "-z", base).split("\0")
    names += git("ls-files", "--others", "--exclude-standard", "--full-name", "-z", ":/").split("\0")
    return [(root / name).resolve() for name in names if name]


def touched(board: Inspection, files: Sequence[Path]) -> list[Place]:
    inside = [file.relative_to(PACKAGE) for file in files if file.is_relative_to(PACKAGE)]
    if any(file.parts[0] in _SHAPES_RESULTS or file.as_posix() in _SHARED_FILES for file in inside):
        return board.places
    changed = set(files)

    def is_touched(place: Place) -> bool:
        folder, records = (board.folder / place.method).resolve(), board.records.get(place.id, [])
        code = {Path(file).resolve() for file in board.method(place.method).files}
        own = [
            file
            for file in files
            if file.is_relative_to(folder) and not file.is_relative_to(folder / "records")
        ]
        stored = {record.path.resolve() for record in records if record.path}
        return bool(changed & (code | stored)) or any(file.name != "entry.json" for file in own)

    return list(filter(is_touched, board.places))


def draw_cases(board: Inspection, patterns: Sequence[str], seed: str) -> list[Place]:
    """The board cases that match any of `patterns`, in the random order of `seed`.

    An extra, which may need other data or a GPU, matches only a pattern that starts with its scenario.
    """
    matching: dict[Place, None] = {}
    for pattern in patterns:
        matches = [
            board_case
            for board_case in board.places
            if fnmatch.fnmatchcase(board_case.id, pattern)
            and (pattern.startswith(board_case.setting.name) or not board.is_extra(board_case))
        ]
        if not matches:
            raise UsageError(f"no entry matches {pattern!r}. An id reads mnist-positions/medium/baseline/1.")
        matching |= dict.fromkeys(matches)
    board_cases = list(matching)
    return [board_cases[index] for index in shuffled((case.id for case in board_cases), "retrain", seed)]


def drop_repeated_trajectories(board: Inspection, board_cases: Sequence[Place]) -> list[Place]:
    """The first of `board_cases` from each trajectory. A case without a record is kept."""
    recorded = [case for case in board_cases if board.records.get(case.id)]
    groups = group_by_trajectory([board.records[case.id][0] for case in recorded])
    repeated = {recorded[index] for group in groups for index in group[1:]}
    return [case for case in board_cases if case not in repeated]


def choose(board: Inspection, pattern: str, since: str | None, sample: int | None, seed: str) -> list[Place]:
    """The board cases that match `pattern` and, with `since`, were touched; at most `sample` of them.

    A trajectory is repeated only if there are too few. A changed dependency adds one case of each method.
    """

    def take_sample(candidates: list[Place], size: int | None) -> list[Place]:
        return list(dict.fromkeys([*drop_repeated_trajectories(board, candidates), *candidates]))[:size]

    drawn = draw_cases(board, [pattern], seed)
    if since is None:
        return take_sample(drawn, sample)
    files = changed_files(board.folder, since)
    concerned = set(touched(board, files))
    size = load_calibration().choose_sample_size() if sample is None else sample
    chosen = take_sample([case for case in drawn if case in concerned], size)
    if any(file.match(name) for file in files for name in DEPENDENCY_FILES):
        first_cases = {case.method: case for case in reversed(drawn) if not board.method(case.method).parts}
        chosen_methods = {case.method for case in chosen}
        chosen += [case for method, case in first_cases.items() if method not in chosen_methods]
    return chosen
