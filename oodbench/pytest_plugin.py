"""Collects the checks of an `oodbench.Board` in a test file. Until it meets one, it does nothing."""

import sys
import tempfile
import uuid
from typing import Any

import pytest

RETRAINING = pytest.StashKey[dict[str, str]]()  # "seed" and "output_directory"; unset without retraining
SUMMARY_PROPERTY = "oodbench_retrained"
_SEED_CACHE_KEY = "oodbench/retrain-seed"
_WORKER_INPUT_KEY = "oodbench_retraining"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("oodbench", "retraining the entries of an oodbench.Board")
    group.addoption(
        "--retrain", dest="oodbench_pattern", metavar="PATTERN", help="the entries whose id matches"
    )
    group.addoption(
        "--retrain-since",
        dest="oodbench_since",
        metavar="REF",
        help="a sample of those touched since a git ref",
    )
    group.addoption(
        "--retrain-sample",
        dest="oodbench_sample",
        type=int,
        metavar="N",
        help="at most N of them (default: with --retrain-since, enough to detect a mean drop of 8 points; "
        "otherwise all)",
    )
    group.addoption(
        "--retrain-seed",
        dest="oodbench_seed",
        metavar="TEXT",
        help="of the sample (default: random; with --lf, that of the last run)",
    )


def pytest_configure(config: pytest.Config) -> None:
    """Fix the seed and the output directory once per session, so that xdist workers share them."""
    option = config.option
    if (option.oodbench_pattern, option.oodbench_since, option.oodbench_sample) == (None, None, None):
        return
    if hasattr(config, "workerinput"):
        config.stash[RETRAINING] = config.workerinput[_WORKER_INPUT_KEY]
        return
    seed = option.oodbench_seed or uuid.uuid4().hex
    if hasattr(config, "cache"):
        if option.lf and not option.oodbench_seed:  # a new sample could pass where the last one failed
            seed = config.cache.get(_SEED_CACHE_KEY, seed)
        config.cache.set(_SEED_CACHE_KEY, seed)
    directory = tempfile.TemporaryDirectory(prefix="oodbench-retraining-")
    config.add_cleanup(directory.cleanup)
    config.stash[RETRAINING] = {"seed": seed, "output_directory": directory.name}


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput[_WORKER_INPUT_KEY] = node.config.stash.get(RETRAINING, None)


def pytest_pycollect_makeitem(collector: pytest.Collector, obj: object) -> Any:
    boards = sys.modules.get("oodbench.checks.board")
    if boards is None or not isinstance(obj, boards.Board):
        return None
    from oodbench.checks.items import collect

    return collect(collector, obj)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for report in terminalreporter.getreports("passed"):
        if summary := dict(report.user_properties).get(SUMMARY_PROPERTY):
            terminalreporter.write_line(summary)
