"""Running jobs side by side on this machine.

Workers are plain subprocesses. Those of multiprocessing would run a script without a main guard again, and
a pool fails every job when one worker dies.
"""

import collections
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from typing import Any

from oodbench.results.record import Record, new_record
from oodbench.runner.crews import crews, users_code
from oodbench.runner.plan import Job
from oodbench.training.hardware import Hardware

Events = Generator[tuple[Job, Record | float | str], None, None]
WORKER_BYTES = 1.5e9
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from oodbench.runner.worker import main; main()"
)


def worker_environment(threads: int) -> dict[str, str]:
    # Without the malloc settings, glibc hands a step's buffers back to the kernel, to fault them in again.
    speed = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
    fixed = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    speed["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # streams beyond these queues would wait for each other
    # Planning has fetched any weights. A fixed hash seed fixes the order in which a method walks its sets.
    return speed | fixed | {"HF_HUB_OFFLINE": "1", "PYTHONHASHSEED": "0"}


def default_workers(hardware: Hardware, per_gpu: int, threads: int) -> int:
    """As many as the CPU affinity, the container's limits and the memory allow."""
    from joblib import cpu_count

    count = max(1, cpu_count() // threads)
    if hardware.is_gpu:
        count = max(len(hardware.devices), min(count, per_gpu * len(hardware.devices)))
    return max(1, min(count, int(_memory_bytes() / WORKER_BYTES)))


def _memory_bytes() -> float:
    limits = (
        [float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))] if hasattr(os, "sysconf") else []
    )
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(file) as limit:  # noqa: PTH123
            limits.append(float(limit.read()))
    return min(limits, default=1e12)


def run_locally(jobs: Sequence[Job], hardware: Hardware, workers: int) -> Events:
    """Yield each job's events as they come. However this ends, no worker outlives it."""
    waiting, stop = collections.deque(crews(jobs, hardware, workers)), threading.Event()
    events: queue.Queue[Any] = queue.Queue()
    slots = [
        _Slot(hardware.devices[place % len(hardware.devices)], hardware.precision, waiting, events, stop)
        for place in range(min(workers, len(waiting)))
    ]
    try:
        for slot in slots:
            slot.start()
        for _ in slots:
            while (event := events.get()) is not None:
                if isinstance(event, BaseException):
                    raise event
                yield event
    finally:
        stop.set()
        for slot in slots:
            slot.kill()


class _Slot(threading.Thread):
    """Feeds jobs to one worker, and replaces the worker when it dies."""

    def __init__(
        self,
        device: str,
        precision: str,
        waiting: collections.deque[list[Job]],
        events: queue.Queue[Any],
        stop: threading.Event,
    ) -> None:
        super().__init__(daemon=True)
        self.device, self.precision, self.waiting, self.events, self.stop = (
            device,
            precision,
            waiting,
            events,
            stop,
        )
        self.process: subprocess.Popen[bytes] | None = None
        self.users_code: tuple[str, str] | None = None
        self.guard = threading.Lock()
        self.announced: set[Job] = set()

    def run(self) -> None:
        try:
            while not self.stop.is_set():
                try:
                    crew = self.waiting.popleft()
                except IndexError:
                    break
                if held := self._run_crew(crew):
                    for job in set(held) - self.announced:
                        self.events.put((job, f"{job.name} is being trained by another command"))
                    self.announced.update(held)
                    self.waiting.append(held)
                    self.stop.wait(0.3)
        except BaseException as error:
            self.events.put(error)
        finally:
            self.kill()
            self.events.put(None)

    def _run_crew(self, crew: list[Job]) -> list[Job]:
        """Returns the jobs that another process holds."""
        process = self._worker_for(crew[0])
        assert process.stdin is not None and process.stdout is not None
        left = {(case.id, case.key): (job, case) for job in crew for case in job.cases}
        failed = False
        try:
            pickle.dump(pickle.dumps((crew, self.device, self.precision)), process.stdin)
            process.stdin.flush()
            while not isinstance(message := pickle.load(process.stdout), list):
                place, event, path = message
                if isinstance(event, Record):
                    left.pop((event.id, event.key))
                    failed |= event.status == "failed" and not event.diverged
                    event.at(path)
                self.events.put((crew[place], event))
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            reason = _cause_of_death(process.wait())
            for job, case in left.values():
                self.events.put((job, new_record(case, status="failed", error=reason)))
            failed, message = True, []
        if failed:  # an error can leave a device, or a library, unusable
            self.kill()
        return [crew[place] for place in message]

    def _worker_for(self, job: Job) -> "subprocess.Popen[bytes]":
        """A user's code may change global settings, so nothing else runs in a worker after it."""
        if self.users_code not in (None, users_code(job)):
            self.kill()
        with self.guard:
            if self.stop.is_set():
                raise InterruptedError
            if self.process is None:
                command = [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)]
                environment = os.environ | worker_environment(job.recipe.threads)
                self.process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
                )
            self.users_code = users_code(job)
            return self.process

    def kill(self) -> None:
        with self.guard:
            process, self.process = self.process, None
            if process is not None:
                process.kill()
                process.wait()


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"the worker exited with status {status}"
    hint = (
        ", perhaps for lack of memory: try fewer --workers"
        if signal.Signals(-status).name == "SIGKILL"
        else ""
    )
    return f"the worker was killed by {signal.Signals(-status).name}{hint}"
