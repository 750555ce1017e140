"""What the tests share: a setting that trains in a blink, and ways to run it."""

import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

from oodbench.runner.api import plan_run
from oodbench.runner.options import Options
from oodbench.runner.session import Session

ROOT = Path(__file__).parent.parent
EXAMPLE = str(ROOT / "examples" / "adversarial_alignment.py")
TINY = {"train_size": 72, "test_size": 45, "image_size": 12, "model": "sakai_resnet_w2", "device": "cpu"}
TINY_FLAGS = [word for key, value in TINY.items() for word in (f"--{key.replace('_', '-')}", str(value))]
STORED = ROOT / "tests" / "stored" / "format-1"
HOSTILE = "=1+1 | <script>x</script> [a](b) *c* _d_ `e` & 50% $f$ \\input{g} ~ #h\n# i"
NETWORK_CHANGES = {  # statements that follow `context.model.`
    "padding": "network.blocks[0].conv1.padding_mode = 'circular'",
    "hook": "network.register_forward_pre_hook(lambda _, inputs: inputs[0] - inputs[0].mean((2, 3), True))",
    "layer": "network.dense_bn = torch.nn.LayerNorm(128)",
}
COMMAND = [sys.executable, "-m", "oodbench"]


def recipe_of(method, batch_size=32, options=None, **settings):
    chosen = Options(method=method, trial=1, set=settings, quiet=True, **TINY | (options or {}))
    return replace(plan_run(Session(chosen))[-1].recipe, batch_size=batch_size)


def write_method(name, body="", header="", base="oodbench.Method", folder=Path()):
    """A method file, with `body` inside its class."""
    path = (folder / f"{name}.py").absolute()
    path.write_text(
        "import os, torch, oodbench\nimport torch.nn.functional as F\n"
        f"{textwrap.dedent(header)}\n@oodbench.register({name!r})\nclass Mine({base}):\n"
        f'    """A method for a test."""\n{textwrap.indent(textwrap.dedent(body), "    ")}\n'
    )
    return str(path)


def command(*words, status=0, **arguments):
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def outcome(record):
    """All of a record that its training decides."""
    fields = record if isinstance(record, dict) else record.to_dict()
    return [fields[name] for name in ("status", "counts", "si_score", "curve", "steps", "images_forwarded")]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
