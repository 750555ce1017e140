"""A run that stands still halfway, for tests to interrupt."""

import subprocess
from pathlib import Path
from unittest import mock

from small_runs import COMMAND, TINY_FLAGS, outcome, wait_until, write_method

# It draws from every random stream, keeps state, and stalls at step 8 while the file `stall` exists.
STALLING = """
def setup(self, context):
    from oodbench.runner import execute
    execute.CHECKPOINT_SECONDS, execute.CHECKPOINT_SHARE = 0, 1e9
    self.scale, self.count = torch.nn.Parameter(torch.ones(())), 0

def loss(self, model, batch):
    self.count += 1
    with open("steps", "a") as steps:
        print(self.count, os.getpid(), file=steps)
    while self.count == 8 and os.path.exists("stall"):
        time.sleep(0.05)
    noise = torch.rand((), generator=self.context.generator) + random.random() + numpy.random.rand()
    logits = self.scale * model.classify(F.dropout(model.features(batch.images)))
    return noise * batch.progress * F.cross_entropy(logits, batch.categories) / self.count
"""
WORDS = ["--trial", "1", "--method", "baseline", "--set", "epochs=4", *TINY_FLAGS]


def stalling_run():
    return [
        "run",
        *WORDS,
        "--method",
        write_method("stalling", STALLING, "import numpy, random, time"),
        "--json",
    ]


def steps():
    return [tuple(map(int, line.split())) for line in Path("steps").read_text().splitlines()]


def start_and_stall(words, **arguments):
    Path("stall").touch()
    Path("steps").touch()
    process = subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True, **arguments)
    wait_until(lambda: len(steps()) == 8)
    return process


def unbroken(run):
    """The outcome and the weights of that run, left alone."""
    with mock.patch.multiple(
        "oodbench.runner.execute", CHECKPOINT_SECONDS=0, CHECKPOINT_SHARE=1
    ):  # undoes setup's
        record = run(["baseline", "stalling.py"], set={"epochs": 4}, out="unbroken")[-1]
    return outcome(record), Path("unbroken", record.weights).read_bytes()
