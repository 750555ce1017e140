"""Real commands and real workers, stopped at the worst moments."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from small_runs import COMMAND, command, outcome, wait_until, write_method
from stalling import WORDS, stalling_run, start_and_stall, steps, unbroken


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
def test_a_stopped_run_leaves_no_worker_and_resumes_to_the_same_result(run, number):
    words = [*stalling_run(), "--workers", "1"]
    # A shell's background job inherits an ignored SIGINT, which a terminal's command does not.
    process = start_and_stall(
        words, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C reaches the whole group
    process.communicate(timeout=60)
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not is_running(steps()[0][1]), seconds=10)
    Path("stall").unlink()
    done = command(*words)
    assert "resumes at step 7" in done.stderr
    assert [count for count, _ in steps()] == [*range(1, 9), *range(8, 13)]
    record = json.loads(done.stdout)[-1]
    assert (outcome(record), Path("results", record["weights"]).read_bytes()) == unbroken(run)


def test_two_commands_on_one_folder_train_each_case_once():
    words = [*stalling_run(), "--workers", "1"]
    first = start_and_stall(words)
    second = subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert any("being trained by another command" in line for line in second.stderr)
    Path("stall").unlink()
    assert json.loads(first.communicate()[0]) == json.loads(second.communicate()[0])
    assert (first.returncode, second.returncode, len(steps())) == (0, 0, 12)


def test_a_dead_worker_fails_its_case_alone_and_the_worker_count_changes_no_score(run):
    file = write_method("fatal", "def setup(self, context):\n    os.kill(os.getpid(), 9)")
    done = command(
        "run", *WORDS, "--method", file, "--method", "invariance_loss", "--workers", 3, "--json", status=1
    )
    baseline, fatal, invariance = json.loads(done.stdout)
    assert "killed by SIGKILL, perhaps for lack of memory" in fatal["error"]
    in_turn = run(["baseline", "invariance_loss"], set={"epochs": 4}, out="other")
    assert [outcome(baseline), outcome(invariance)] == list(map(outcome, in_turn))


def test_a_damaged_checkpoint_only_costs_time(run, trainings, monkeypatch):
    from oodbench.runner.execute import checkpoints

    def save_half(path, state, notes):
        path.write_bytes(b"\x40" + bytes(20))
        raise KeyboardInterrupt

    (expected,) = run(out="unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("oodbench.runner.execute.CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoints, "save", save_half)
        run()
    assert outcome(run()[0]) == outcome(expected)
