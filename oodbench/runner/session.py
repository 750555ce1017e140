"""Getting the records of planned cases: from the store where they are finished, by training where not."""

import contextlib
from collections.abc import Sequence

import msgspec

from oodbench.protocol.protocols import get_protocol
from oodbench.results.record import Record, relabel
from oodbench.results.store import Store, stem_of
from oodbench.results.tuning import merit
from oodbench.runner.crews import crews
from oodbench.runner.local import Events, default_workers, run_locally
from oodbench.runner.options import Options
from oodbench.runner.plan import Job, Selected, Trained, make_jobs, trained_cases
from oodbench.runner.reporter import Reporter
from oodbench.training.hardware import Hardware, choose_hardware


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.protocol = get_protocol(options.protocol)
        self.store = Store(options.out)
        self.reporter = Reporter(options.quiet)
        if options.slurm is None:
            self.hardware = choose_hardware(options.device, options.precision)
            self.precision: str | None = self.hardware.precision
        else:  # the node chooses, so this hardware serves only the estimate
            from oodbench.runner.slurm import assumed_hardware

            self.hardware = assumed_hardware(options)
            self.precision = options.precision

    def collect(self, planned: Sequence[Trained | Selected]) -> tuple[list[Record], list[Job]]:
        """The records that exist already, and the jobs for the rest. Writes nothing."""
        finished, missing = [], []
        for each in trained_cases(planned):
            found = self.store.find(stem_of(each.case), self.precision)
            if found:
                finished.append(relabel(found, each.case))
            else:
                missing.append(each)
        return finished, make_jobs(missing, self.store.folder)

    def workers(self, jobs: Sequence[Job]) -> int:
        if self.options.slurm is not None:
            return max(1, min(len(jobs), int(self.options.slurm.get("max_jobs", len(jobs)))))
        protocol = self.protocol
        wanted = self.options.workers or (
            default_workers(self.hardware, protocol.trainings_per_gpu, protocol.threads) if jobs else 1
        )
        return max(1, min(wanted, len(jobs)))

    def first_crews(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """What each busy worker starts with."""
        alone, workers = self.options.slurm is not None or not jobs, self.workers(jobs)
        return ([[job] for job in jobs] if alone else crews(jobs, self.hardware, workers))[:workers]

    def announce(
        self, planned: Sequence[Trained | Selected], finished: Sequence[Record], jobs: Sequence[Job]
    ) -> None:
        count = len(trained_cases(planned)) + sum(isinstance(each, Selected) for each in planned)
        where = "Slurm" if self.options.slurm is not None else _describe(self.hardware)
        crew_sizes = [len(crew) for crew in self.first_crews(jobs)]
        self.reporter.collected(count, len(finished), self.estimates(jobs), crew_sizes, where)

    def estimates(self, jobs: Sequence[Job]) -> dict[Job, float]:
        return {job: job.estimate_seconds(self.hardware) for job in jobs}

    def complete(self, planned: Sequence[Trained | Selected]) -> list[Record]:
        """One record for each planned case, in order."""
        finished, jobs = self.collect(planned)
        self.announce(planned, finished, jobs)
        records = {}
        for record in finished:
            records[record.id, record.key] = self.store.save(record)
            self.reporter.finished(record, "stored")
        if jobs:
            self.store.prepare()
            with (
                self.reporter.watching(self.estimates(jobs)),
                contextlib.closing(self._events(jobs)) as events,
            ):
                for job, event in events:
                    if isinstance(event, Record):
                        records[event.id, event.key] = event
                    self.reporter.event(job, event)

        def record_of(each: Trained) -> Record:
            return records[each.case.id, each.case.key]

        return [
            record_of(each)
            if isinstance(each, Trained)
            else self._select(each, list(map(record_of, each.candidates)), list(map(record_of, each.judges)))
            for each in planned
        ]

    def _events(self, jobs: Sequence[Job]) -> Events:
        if self.options.slurm is None:
            return run_locally(jobs, self.hardware, self.workers(jobs))
        from oodbench.runner.slurm import run_on_slurm

        return run_on_slurm(jobs, self.options)

    def _select(self, selection: Selected, candidates: list[Record], judges: list[Record]) -> Record:
        scores = [merit(judge, selection.rule) for judge in judges] or [0]
        winner = candidates[scores.index(max(scores))]
        record = msgspec.structs.replace(
            winner,
            id=selection.id,
            method=selection.label,
            selected=winner.method_name,
            tuning_rule=selection.rule,
            command=selection.command,
        )
        # Diverging loses the contest. Any other failure leaves its winner unknown.
        broken = [
            judge for judge in judges if judge.status == "failed" and (not judge.diverged or max(scores) < 0)
        ]
        if broken:
            record = relabel(broken[0], record)
            record.error = f"{broken[0].id} failed: {broken[0].error}"
        if record.status == "passed":
            record = self.store.save(record)
        self.reporter.finished(record, f"is {winner.method_name}")
        return record


def _describe(hardware: Hardware) -> str:
    return f"{', '.join(hardware.devices)} in {hardware.precision}"
