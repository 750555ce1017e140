"""Running jobs as a Slurm array, through submitit.

Before it submits, a command writes a claim for each job: the array's name and the job's place in it. A later
command that finds a claim still in the queue waits for that job instead of submitting another. Results come
back as records in the shared folder, so nothing depends on Slurm's accounting or on this process staying up.
"""

import contextlib
import getpass
import importlib.util
import re
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import msgspec

from oodbench.errors import UsageError, unknown
from oodbench.locations import write_atomically
from oodbench.results.record import Record, new_record, relabel
from oodbench.results.store import Store, stem_of
from oodbench.runner.local import Events, run_locally
from oodbench.runner.options import Options
from oodbench.runner.plan import Job
from oodbench.training.hardware import Hardware, choose_hardware

KEYS = ("partition", "account", "time", "gpus", "setup", "max_jobs", "mem", "qos", "constraint", "gres")
MAX_ARRAY = 1000  # Slurm's default limit
MAX_TIMEOUTS = 1000
POLL_SECONDS = (1.0, 15.0)  # at first, and at most
STATUS_SECONDS = 5.0


class Claim(msgspec.Struct):
    array: str
    place: int
    stems: list[str]


class Status(msgspec.Struct):
    """What a running job reports."""

    share: float = 0
    failures: dict[str, tuple[str, bool]] = {}  # by stem: the reason, and whether it diverged


def parameters(options: Options) -> dict[str, Any]:
    """The user's KEY=VALUE pairs, as submitit names them."""
    given = dict(options.slurm or {})
    for key in given:
        if key not in KEYS:
            raise unknown("--slurm key", key, KEYS)
    if options.workers is not None:
        raise UsageError("--workers is for this machine. To cap Slurm jobs, use --slurm max_jobs=N.")
    for key, least in (("gpus", 0), ("max_jobs", 1)):
        if key in given and not (str(given[key]).isdecimal() and int(given[key]) >= least):
            raise UsageError(f"--slurm {key}={given[key]}: give a whole number of at least {least}.")
    minutes, setup = _minutes(str(given.pop("time", 60))), given.pop("setup", [])
    return {
        "time": minutes,
        "signal_delay_s": min(90, 10 * minutes),
        "setup": [setup] if isinstance(setup, str) else list(setup),
        "gpus_per_node": int(given.pop("gpus", 0)) or None,
        "array_parallelism": int(given.pop("max_jobs", MAX_ARRAY)),
        **{key: str(value) for key, value in given.items()},
    }


def _minutes(text: str) -> int:
    """A time limit in any of sbatch's forms."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", text)
    days, *rest = (int(part or 0) for part in match.groups()) if match else (0, 0, 0, 0)
    hours, minutes, seconds = rest if match and (match[1] or match[4]) else (0, *rest[:2])
    # Slurm may send its warning a minute early, which would leave a shorter job no time to train.
    if (total := (days * 24 + hours) * 60 + minutes + -(-seconds // 60)) < 2:
        raise UsageError(f"--slurm time={text}: give 2 or more minutes, as 90, 1:30:00 or 1-12:00:00.")
    return total


def assumed_hardware(options: Options) -> Hardware:
    asked = parameters(options)
    precision = choose_hardware("cpu", options.precision).precision
    on_gpu = asked["gpus_per_node"] or "gres" in asked
    return Hardware(("cuda:0",), options.precision or "bfloat16") if on_gpu else Hardware(("cpu",), precision)


class Task:
    """What runs on a node."""

    def __call__(self, job: Job, device: str | None, precision: str | None, report: Path) -> None:
        status, due = Status(), 0.0
        with contextlib.closing(run_locally([job], choose_hardware(device, precision), workers=1)) as events:
            for _, event in events:
                if isinstance(event, str):
                    print(event, flush=True)
                elif isinstance(event, float):
                    status.share = event
                elif event.status == "failed":
                    status.failures[stem_of(event)] = event.error, event.diverged
                if isinstance(event, Record) or time.monotonic() > due:
                    write_atomically(report, msgspec.json.encode(status))
                    due = time.monotonic() + STATUS_SECONDS

    def checkpoint(self, *arguments: Any) -> Any:
        """Called by submitit at a time-out or pre-emption. The training's checkpoint is on disk already."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def run_on_slurm(jobs: Sequence[Job], options: Options) -> Events:
    if importlib.util.find_spec("submitit") is None:
        raise UsageError('--slurm needs submitit. Install it with: pip install ".[slurm]"')
    if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise UsageError("--slurm needs sbatch, squeue and srun on the PATH. Run this on a login node.")
    cluster = _Cluster(Store(options.out), options)
    with filelock.FileLock(cluster.folder / "submit.lock"):
        queued = _queue()
        claims = {job: claim for job in jobs if (claim := cluster.live_claim(job, queued))}
        fresh = [job for job in jobs if job not in claims]
        for start in range(0, len(fresh), MAX_ARRAY):
            claims |= cluster.submit(fresh[start : start + MAX_ARRAY])
    yield (
        jobs[0],
        f"submitted {len(fresh)} to Slurm, {len(jobs) - len(fresh)} there already; they go on if you quit",
    )
    left, pause = {job: list(job.cases) for job in jobs}, POLL_SECONDS[0]
    while left:
        time.sleep(pause)
        pause = min(pause * 1.05, POLL_SECONDS[1])
        try:
            queued = _queue()  # first, so that a job which has left it has stored all that it ever will
        except UsageError as error:
            yield jobs[0], f"{error} Trying again."
            continue
        for job in list(left):
            claim = claims[job]
            for event in cluster.news(job, claim, left[job], (claim.array, claim.place) in queued):
                yield job, event
            if not left[job]:
                del left[job]
    cluster.tidy(list(claims.values()))


def _queue() -> set[tuple[str, int]]:
    """The user's unfinished jobs, as their array's name and their place in it."""
    command = ["squeue", "--noheader", "--array", "--all", "--user", getpass.getuser(), "--format", "%K %j"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise UsageError(f"squeue failed: {answer.stderr.strip()}.")
    lines = (line.partition(" ") for line in answer.stdout.splitlines())
    return {(name, int(place) if place.isdecimal() else 0) for place, _, name in lines}


class _Cluster:
    def __init__(self, store: Store, options: Options) -> None:
        self.store, self.options = store, options
        self.folder = store.work / "slurm"
        self.folder.mkdir(exist_ok=True)

    def _claims_of(self, job: Job) -> str:
        return f"{job.trajectory}-{self.options.precision}"

    def _report(self, claim: Claim) -> Path:
        return self.folder / claim.array / f"status-{claim.place}.json"

    def live_claim(self, job: Job, queued: set[tuple[str, int]]) -> Claim | None:
        for path in self.folder.glob(f"{self._claims_of(job)}-*.claim"):
            claim = msgspec.json.decode(path.read_bytes(), type=Claim)
            if (claim.array, claim.place) not in queued:
                path.unlink()
            elif {stem_of(case) for case in job.cases} <= set(claim.stems):
                return claim
        return None

    def submit(self, jobs: Sequence[Job]) -> dict[Job, Claim]:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        array = f"oodbench-{uuid.uuid4().hex[:8]}"
        claims = {job: Claim(array, place, list(map(stem_of, job.cases))) for place, job in enumerate(jobs)}
        for job, claim in claims.items():
            write_atomically(
                self.folder / f"{self._claims_of(job)}-{array}.claim", msgspec.json.encode(claim)
            )
        executor = SlurmExecutor(self.folder / array, max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=array,
            cpus_per_task=jobs[0].recipe.threads,
            stderr_to_stdout=True,
            additional_parameters={"requeue": True},
            **parameters(self.options),
        )
        arguments = [
            (job, self.options.device, self.options.precision, self._report(claims[job])) for job in jobs
        ]
        try:
            executor.map_array(Task(), *zip(*arguments, strict=True))
        except FailedJobError as error:
            raise UsageError(f"Slurm refused the jobs: {str(error).strip()}") from None
        return claims

    def news(self, job: Job, claim: Claim, left: list[Any], queued: bool) -> Iterator[Record | float]:
        """Yield what has become of a job, and take its ended cases out of `left`."""
        report = self._report(claim)
        status = msgspec.json.decode(report.read_bytes(), type=Status) if report.exists() else Status()
        if status.share:
            yield status.share
        lost = f"its Slurm job ended without a result; see the logs in {report.parent}", False
        for case in list(left):
            if found := self.store.find(stem_of(case), self.options.precision):
                yield self.store.save(relabel(found, case))
            elif queued:  # even after a failure, since a pre-empted job reports one before it is requeued
                continue
            else:
                error, diverged = status.failures.get(stem_of(case), lost)
                yield new_record(case, status="failed", error=error, diverged=diverged)
            left.remove(case)

    def tidy(self, claims: Sequence[Claim]) -> None:
        """Logs stay. The pickled jobs, which hold images, go once their array has left the queue."""
        with contextlib.suppress(UsageError):
            for array in {claim.array for claim in claims} - {name for name, _ in _queue()}:
                for path in (self.folder / array).glob("*.pkl"):
                    path.unlink(missing_ok=True)
