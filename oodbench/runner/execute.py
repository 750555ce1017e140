"""Carrying out jobs in this process: lock each, resume it, train it, and store its records."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import filelock
import msgspec
import torch

from oodbench.errors import explain
from oodbench.protocol.cases import Case
from oodbench.protocol.hashing import digest
from oodbench.results.record import Record, new_record, relabel
from oodbench.results.store import Store, stem_of
from oodbench.runner.plan import Job, readout_of
from oodbench.training import checkpoints
from oodbench.training.device import configured
from oodbench.training.hardware import hardware_name
from oodbench.training.loop import Outcome, Position, Training
from oodbench.training.recipe import Diverged
from oodbench.training.state import CannotRestore
from oodbench.training.turns import Steps, take_turns
from oodbench.training.weights import save_weights

Event = Record | float | str  # a finished case, the share of the job that is done, or a note
CHECKPOINT_SECONDS = 5.0  # the least time between checkpoints
CHECKPOINT_SHARE = 0.01  # the most time spent on them
PROGRESS_SECONDS = 0.25


def execute(
    jobs: Sequence[Job], device: str, precision: str, emit: Callable[[Job, Event], None]
) -> list[Job]:
    """Emit one record per case. Returns the jobs that were left alone, since another process has them."""
    runs = [_Run(job, torch.device(device), precision, partial(emit, job), len(jobs)) for job in jobs]
    snapshots = filter(None, (job.recipe.method.snapshot for job in jobs))
    modules = {name for snapshot in snapshots for name in snapshot.sources}
    try:
        with configured(runs[0].device, precision, jobs[0].recipe.threads):
            take_turns([run.steps() for run in runs], runs[0].device, modules)
    except RuntimeError as error:  # the device cannot be used
        for run in runs:
            run.fail(list(run.pending), explain(error))
    return [run.job for run in runs if run.held_elsewhere]


class _Run:
    def __init__(
        self, job: Job, device: torch.device, precision: str, emit: Callable[[Event], None], job_count: int
    ) -> None:
        """`job_count` jobs run in this process, and each waits while another writes a checkpoint."""
        self.job_count = job_count
        self.job, self.device, self.precision, self.emit = job, device, precision, emit
        self.store = Store(job.folder)
        self.prefix = f"{job.trajectory}-{precision}"
        self.pending: dict[str, list[Case]] = {}
        for case in job.cases:
            self.pending.setdefault(stem_of(case), []).append(case)
        self.held_elsewhere = False

    def steps(self) -> Steps:
        lock = filelock.FileLock(self.store.work / f"{self.prefix}.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            self.held_elsewhere, self.pending = True, {}
            return
        try:
            self.take_finished()
            if self.pending:
                yield from self.train()
            self.remove_spent_checkpoints()
        except Diverged as error:
            self.checkpoint.unlink(missing_ok=True)
            self.fail(list(self.pending), str(error), diverged=True)
        except (Exception, SystemExit) as error:
            self.fail(list(self.pending), explain(error))
        finally:
            lock.release()

    def take_finished(self) -> None:
        """Another command may have finished cases since this one was planned."""
        for stem in list(self.pending):
            if found := self.store.find(stem, self.precision):
                for case in self.pending.pop(stem):
                    self.emit(self.store.save(relabel(found, case)))
        self.checkpoint = self.store.work / f"{self.prefix}-{digest(sorted(self.pending))}.safetensors"

    def fail(self, stems: list[str], error: str, diverged: bool = False) -> None:
        for stem in stems:
            for case in self.pending.pop(stem):
                self.emit(new_record(case, status="failed", error=error, diverged=diverged))

    def train(self) -> Steps:
        training = self._start()
        stems = sorted(self.pending)
        next_checkpoint, next_progress = time.monotonic() + CHECKPOINT_SECONDS * self.job_count, 0.0

        def between_steps() -> None:
            nonlocal next_checkpoint, next_progress
            now = time.monotonic()
            if now >= next_progress:
                self.emit(training.fraction_done())
                next_progress = now + PROGRESS_SECONDS
            if now >= next_checkpoint:
                notes = {"stems": stems, "position": msgspec.to_builtins(training.saved_position())}
                checkpoints.save(self.checkpoint, training.learner.capture(), notes)
                interval = max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
                next_checkpoint = now + interval * self.job_count

        for result in training.run():
            if result is None:
                between_steps()
                yield
                continue
            readout, outcome = result
            if isinstance(outcome, Diverged):
                self.fail([readout.name], str(outcome), diverged=True)
                continue
            records = [self._store(case, outcome) for case in self.pending[readout.name]]
            del self.pending[readout.name]
            for record in records:
                self.emit(record)

    def _start(self) -> Training:
        """A training at the furthest checkpoint that serves all the pending cases."""
        readouts = [readout_of(cases[0]) for cases in self.pending.values()]

        def fresh() -> Training:
            return Training(self.job.recipe, readouts, self.device, self.precision)

        usable = []
        for path in self._checkpoints():
            if (notes := checkpoints.read_notes(path)) and self.pending.keys() <= set(notes["stems"]):
                position = msgspec.convert(notes["position"], Position)
                if all(position.epoch < readout.epochs for readout in readouts):
                    usable.append((position.steps, path, position))
        training = fresh()
        if usable:
            _, path, position = max(usable, key=lambda each: each[0])
            try:
                training.learner.restore(checkpoints.read_state(path))
            except CannotRestore as error:
                self.emit(f"{self.job.name} starts again from its first step, because {error}")
                return fresh()
            training.position = position
            self.emit(f"{self.job.name} resumes at step {position.steps}")
        return training

    def _checkpoints(self) -> list[Path]:
        return sorted(self.store.work.glob(f"{self.prefix}-*.safetensors"))

    def remove_spent_checkpoints(self) -> None:
        """Keep only those that another command's unfinished cases can still use."""
        for path in self._checkpoints():
            notes = checkpoints.read_notes(path) if path != self.checkpoint else None
            if not notes or all(self.store.find(stem, self.precision) for stem in notes["stems"]):
                path.unlink()
        for path in self.store.work.glob(f".{self.prefix}-*.partial"):
            path.unlink()

    def _store(self, case: Case, outcome: Outcome) -> Record:
        split, at = self.job.recipe.split, outcome.position
        weights = (
            "" if "searched" in case.origins.values() else f"weights/{case.key}-{self.precision}.safetensors"
        )
        if weights:
            save_weights(self.store.folder / weights, outcome.weights, outcome.answer)
        record = new_record(
            case,
            status="passed",
            **msgspec.structs.asdict(outcome.scores),
            curve=at.curves[stem_of(case)],
            categories=list(split.categories),
            conditions=list(split.conditions),
            cells=split.cells,
            train_seconds=round(at.seconds, 3),
            steps=at.steps,
            images_seen=at.images,
            images_forwarded=at.forwarded,
            precision=self.precision,
            hardware=hardware_name(str(self.device)),
            threads=self.job.recipe.threads,
            execution=outcome.execution,
            weights=weights,
        )
        return self.store.save(record)
