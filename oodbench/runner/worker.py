"""A worker process: jobs come in on standard input and events go out, both pickled by oodbench itself."""

import gc
import os
import pickle
import queue
import sys
import threading
from typing import IO, Any


def main() -> None:
    # Whatever a method prints goes to standard error, and so neither into this channel nor into --json.
    channel, jobs = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    inbox: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(jobs, inbox), daemon=True).start()

    from oodbench.runner.execute import execute

    def send(message: Any) -> None:
        try:
            pickle.dump(message, channel)
            channel.flush()
        except BrokenPipeError:
            os._exit(0)

    def emit(job: Any, event: Any) -> None:
        send((crew.index(job), event, getattr(event, "path", None)))

    gc.freeze()  # collections then pass over all that torch has loaded
    while True:
        crew, device, precision = pickle.loads(inbox.get())
        send([crew.index(job) for job in execute(crew, device, precision, emit)])  # a list ends the events


def _listen(jobs: IO[bytes], inbox: queue.Queue[bytes]) -> None:
    """The pipe closes however the parent ends, even by SIGKILL, and then so does the worker."""
    try:
        while True:
            inbox.put(pickle.load(jobs))
    finally:
        os._exit(0)
