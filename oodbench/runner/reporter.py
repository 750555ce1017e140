"""Progress on standard error, in pytest's manner: live bars on a terminal, plain lines elsewhere."""

import heapq
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from oodbench.results.record import Record
from oodbench.results.text import printable
from oodbench.runner.plan import Job
from oodbench.runner.scenarios import Scenario

PLAIN_SECONDS = 15  # between progress lines, when not on a terminal


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def wall_seconds(estimates: Iterable[float], workers: int) -> float:
    ends = [0.0] * workers
    for seconds in sorted(estimates, reverse=True):
        heapq.heappush(ends, heapq.heappop(ends) + seconds)
    return max(ends)


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.total = self.done = 0
        self.crew_sizes: Sequence[int] = [1]
        self.bars: Any = None

    def say(self, text: str) -> None:
        if not self.quiet:  # while bars are shown, rich stands in for standard error and prints above them
            print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)

    def scenario(self, scenario: Scenario, trial: int) -> None:
        dataset, split, model = scenario.dataset, scenario.split(trial), scenario.model
        sizes = ", ".join(f"{len(images)} {name}" for name, images in split.sets.items())
        height, width, _ = dataset.image_shape
        grouped = f"grouped by {dataset.grouped_by}" if dataset.grouped_by else "not grouped"
        self.say(
            f"{scenario.name}: {split.seen.sum()} of {(split.seen | dataset.usable).sum()} cells seen; "
            f"{sizes} images of {height} x {width}, {grouped}; "
            f"{model.name}{' pretrained' * model.pretrained}, {scenario.protocol.name} protocol"
        )
        notes = [*dataset.notes, *split.notes]
        if any(model.padding):
            size = f"{height + model.padding[0]} x {width + model.padding[1]}"
            notes.append(f"images are padded with black to {size}, to fill the model's patches")
        for note in notes:
            self.say(f"  note: {note}")

    def collected(
        self, cases: int, stored: int, estimates: Mapping[Job, float], crew_sizes: Sequence[int], where: str
    ) -> None:
        """`crew_sizes` gives, for each worker, how many trainings it takes at once."""
        self.total, self.done, self.crew_sizes, workers = cases, 0, crew_sizes, len(crew_sizes)
        line = f"collected {counted(cases, 'case')}" + f", {stored} already finished" * bool(stored)
        if estimates:
            about = duration(wall_seconds(estimates.values(), workers))
            line += f": {counted(len(estimates), 'training')}, about {about}"
            line += f" with {counted(workers, 'worker')} on {where}"
        self.say(line)

    def finished(self, record: Record, remark: str = "") -> None:
        self.done += 1
        searched = [
            f"{key}={record.hyperparameters[key]}" for key, how in record.origins.items() if how == "searched"
        ]
        name, place = " ".join((record.id, *searched)), f"[{self.done}/{self.total}]"
        if record.status == "failed":
            self.say(f"{name} {'DIVERGED' if record.diverged else 'FAILED'} {place}\n  {record.error}")
            return
        remark = remark or duration(record.train_seconds) + f"; {record.execution}" * (
            "failed" in record.execution
        )
        self.say(
            f"{name} PASSED  InD {record.ind_accuracy:.1f}  OoD {record.ood_accuracy:.1f}  ({remark}) {place}"
        )

    @contextmanager
    def watching(self, estimates: Mapping[Job, float]) -> Iterator[None]:
        self.estimates = estimates
        self.shares = dict.fromkeys(estimates, 0.0)
        self.left = {job: len(job.cases) for job in estimates}
        self.first_seen: dict[Job, tuple[float, float]] = {}
        self.last_seen: dict[Job, tuple[float, float]] = {}
        self.tasks: dict[Job | None, Any] = {}
        self.next_line = time.monotonic() + PLAIN_SECONDS
        if sys.stderr.isatty() and not self.quiet:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            self.bars = Progress(
                *columns, console=Console(stderr=True, soft_wrap=True), transient=True, refresh_per_second=4
            )
            self.tasks[None] = self.bars.add_task("starting workers", total=1)
        try:
            with self.bars or nullcontext():
                yield
        finally:
            self.bars = None

    def event(self, job: Job, event: Record | float | str) -> None:
        if isinstance(event, str):
            self.say(event)
            return
        if isinstance(event, Record):
            self.finished(event)
            self.left[job] -= 1
        else:
            self.shares[job] = event
            self.last_seen[job] = time.monotonic(), event
            self.first_seen.setdefault(job, self.last_seen[job])
        if not self.left[job]:
            self.shares[job] = 1.0
        self._show(job)

    def _show(self, job: Job) -> None:
        if not self.bars and time.monotonic() < self.next_line:
            return
        whole = sum(self.estimates[each] * share for each, share in self.shares.items()) / sum(
            self.estimates.values()
        )
        left = f"about {duration(self._seconds_left())} left"
        if not self.bars:
            self.next_line = time.monotonic() + PLAIN_SECONDS
            if any(self.left.values()):
                self.say(f"{whole:4.0%} trained, {left}")
            return
        self.bars.update(self.tasks[None], completed=whole, description=left)
        if job not in self.tasks:
            self.tasks[job] = self.bars.add_task(printable(job.name), total=1)
        self.bars.update(self.tasks[job], completed=self.shares[job], visible=bool(self.left[job]))

    def _seconds_left(self) -> float:
        """The estimates, scaled by how fast the trainings have gone so far."""
        spans = [
            (self.last_seen[job][0] - began, (self.last_seen[job][1] - share) * self.estimates[job])
            for job, (began, share) in self.first_seen.items()
        ]
        taken, expected = sum(span[0] for span in spans), sum(span[1] for span in spans)
        left = [seconds * (1 - self.shares[job]) for job, seconds in self.estimates.items()]
        if taken > 2 and expected:  # the pace of one training among all that run at once
            return taken / expected * wall_seconds(left, sum(self.crew_sizes))
        return wall_seconds(left, len(self.crew_sizes))
