"""A board's checks as pytest items: one per entry under the case's id, and a few for the whole."""

import os
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from oodbench.checks.board import Board
from oodbench.checks.failure import CheckFailed
from oodbench.checks.inspection import Inspection, Place
from oodbench.checks.sample import RetrainingSample
from oodbench.checks.touched import choose
from oodbench.errors import UsageError, explain
from oodbench.methods.registry import GROUP
from oodbench.plugins import installed
from oodbench.protocol.hashing import digest
from oodbench.pytest_plugin import RETRAINING, SUMMARY_PROPERTY
from oodbench.runner.options import several

CONFORMANCE = "conformance"
MEAN_ITEM = "retraining-mean"


class Check(pytest.Item):
    def __init__(self, *, action: Callable[[], object], commands: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.action, self.commands = action, commands

    def runtest(self) -> None:
        if outcome := self.action():
            self.user_properties.append((SUMMARY_PROPERTY, outcome))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        error = excinfo.value
        return f"{error if isinstance(error, CheckFailed | UsageError) else explain(error)}\n{self.commands}"

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def collect(collector: pytest.Collector, board: Board) -> list[Check]:
    try:
        return list(_checks(collector, board))
    except UsageError as error:
        raise collector.CollectError(str(error)) from None


def _checks(collector: pytest.Collector, board: Board) -> Iterator[Check]:
    def located(path: str | Path) -> Path:
        return Path(os.path.relpath(collector.path.parent / path))

    folder, files = located(board.folder), list(map(located, several(board.methods)))
    inspection = Inspection(folder.absolute(), [file.absolute() for file in files])
    selectors = shlex.join(
        ["--board", str(folder), *(word for file in files for word in ("--method", str(file)))]
    )

    def check(name: str, action: Callable[[], object], *words: str, accept: str = "") -> Check:
        commands = f"To repeat: oodbench check {selectors} {shlex.join(['-k', name, *words])}"
        commands += f"\nIf the change is meant: oodbench accept {selectors} {accept}" * bool(accept)
        return Check.from_parent(collector, name=name, action=action, commands=commands)

    yield check("stored-files", inspection.check_files)
    if board.page is not None:
        yield check("leaderboard.md", partial(inspection.check_page, located(board.page).absolute()))
    sample = _create_sample(collector, inspection)
    for board_case in inspection.places:
        is_sampled = sample is not None and board_case in sample.board_cases
        action = partial(_check_entry, inspection, board_case, sample if is_sampled else None)
        yield check(
            board_case.id, action, *["--retrain", board_case.id] * is_sampled, accept=board_case.method
        )
    if sample is not None and len(sample.board_cases) > 1:
        yield check(MEAN_ITEM, partial(_check_mean, sample), *_format_sample_arguments(collector.config))
    for method in dict.fromkeys([*inspection.methods, *inspection.live, *installed(GROUP)]):
        yield check(f"{CONFORMANCE}/{method}", partial(_check_conformance, inspection, method))


def _create_sample(collector: pytest.Collector, inspection: Inspection) -> RetrainingSample | None:
    option, state = collector.config.option, collector.config.stash.get(RETRAINING, None)
    if state is None:
        return None
    size = option.oodbench_sample
    if size is not None and size < 1:
        raise UsageError("--retrain-sample must be at least 1.")
    chosen = choose(inspection, option.oodbench_pattern or "*", option.oodbench_since, size, state["seed"])

    def get_selected_cases() -> list[Place]:
        names = {item.name for item in collector.session.items if item.parent is collector}
        return [board_case for board_case in chosen if names & {MEAN_ITEM, board_case.id}]

    output_directory = Path(state["output_directory"], digest(str(inspection.folder)))
    return RetrainingSample(inspection, chosen, output_directory, get_selected_cases)


def _format_sample_arguments(config: pytest.Config) -> list[str]:
    """The command-line arguments that draw the same sample again."""
    values = {
        "--retrain": config.option.oodbench_pattern,
        "--retrain-since": config.option.oodbench_since,
        "--retrain-sample": config.option.oodbench_sample,
        "--retrain-seed": config.stash[RETRAINING]["seed"],
    }
    return [f"{flag}={value}" for flag, value in values.items() if value is not None]


def _check_entry(inspection: Inspection, board_case: Place, sample: RetrainingSample | None) -> str | None:
    inspection.check_consistency(board_case)
    inspection.check_replay(board_case)
    return sample.check_record(board_case) if sample else None


def _check_mean(sample: RetrainingSample) -> str:
    return sample.check_mean() or pytest.skip(
        "fewer than two independent trainings ran under other conditions than their records"
    )


def _check_conformance(inspection: Inspection, name: str) -> None:
    from oodbench.checks import conformance

    if not (method := inspection.method(name)).parts:
        conformance.check_all(conformance.default_recipe(method, inspection.tuned))
