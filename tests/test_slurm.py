"""Against a real one-node Slurm, which the test starts on loopback."""

import getpass
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from small_runs import COMMAND, outcome, wait_until, write_method
from stalling import stalling_run, start_and_stall, steps, unbroken

from oodbench import UsageError
from oodbench.runner.options import Options
from oodbench.runner.slurm import parameters

SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ask(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    daemons = [shutil.which(name, path=SEARCH_PATH) for name in ("slurmctld", "slurmd")]
    if not all(daemons):
        pytest.skip("needs slurmctld, slurmd and slurm-client")
    host, user, folder = socket.gethostname().partition(".")[0], getpass.getuser(), tmp_path / "slurm"
    folder.mkdir()
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",  # loopback: it has no authentication
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "SlurmUser": user,
        "SlurmdUser": user,
        "ProctrackType": "proctrack/linuxproc",
        "MpiDefault": "none",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "KillWait": 1,
        "AuthInfo": "cred_expire=5",  # how long a requeued job is held
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "node.pid",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
        "PartitionName": "tests Nodes=ALL State=UP",
    }
    (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    running = [subprocess.Popen([daemon, "-D"]) for daemon in daemons]
    try:
        wait_until(lambda: ask("sinfo", "--noheader", "--format", "%t") == "idle", seconds=60)
        yield
    finally:
        ask("scancel", "--signal", "KILL", "--full", "--user", user)
        for daemon in running:
            daemon.terminate()
            daemon.wait()


def test_an_array_survives_a_closed_command_an_edit_and_a_job_killed_halfway(slurm, run):
    broken = write_method("broken", "def setup(self, context):\n    raise ValueError(os.environ['NOTE'])")
    words = stalling_run()
    for pair in ("partition=tests", "time=10", "max_jobs=2", "setup=export NOTE=from-setup"):
        words += ["--slurm", pair]
    first = start_and_stall([*words, "--method", broken])
    first.kill()
    first.communicate()
    wait_until(lambda: len(ask("squeue", "--noheader", "--array").splitlines()) == 1)
    submitted = set(ask("squeue", "--noheader", "--states", "all", "--format", "%j").split())

    second = subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert any("submitted 0 to Slurm, 1 there already" in line for line in second.stderr)
    source = Path("stalling.py").read_text()
    Path("stalling.py").write_text("raise SystemExit('the job must run its snapshot')")

    job = ask("squeue", "--noheader", "--array", "--format", "%i")
    ask("scontrol", "requeue", job)  # as a pre-emption does
    wait_until(lambda: ask("squeue", "--noheader", "--format", "%T") == "PENDING")
    Path("stall").unlink()
    record = json.loads(second.communicate(timeout=300)[0])[-1]

    assert [count for count, _ in steps()] == [*range(1, 9), *range(8, 13)]
    assert set(ask("squeue", "--noheader", "--states", "all", "--format", "%j").split()) == submitted
    assert "from-setup" in "".join(path.read_text() for path in Path("results").rglob("status-*.json"))
    Path("stalling.py").write_text(source)
    assert (outcome(record), Path("results", record["weights"]).read_bytes()) == unbroken(run)


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_requeues_itself(slurm):
    process = start_and_stall([*stalling_run(), "--slurm", "partition=tests", "--slurm", "time=2"])
    wait_until(lambda: len(steps()) > 8, seconds=240)
    Path("stall").unlink()
    assert [record["status"] for record in json.loads(process.communicate(timeout=300)[0])] == ["passed"] * 2
    assert [count for count, _ in steps()] == [*range(1, 9), *range(8, 13)]


@pytest.mark.slow
def test_slurms_refusal_and_a_jobs_failure_are_passed_on(slurm, cli):
    assert "nvalid partition" in cli(*stalling_run(), "--slurm", "partition=missing", status=2).err
    words = [*stalling_run(), "--slurm", "partition=tests", "--slurm", "setup=exit 1"]
    assert "its Slurm job ended without a result" in cli(*words, status=1).err


@pytest.mark.parametrize(
    ("text", "minutes"), [("90", 90), ("5:30", 6), ("1:30:00", 90), ("1-12", 2160), ("1-0:05:00", 1445)]
)
def test_a_time_limit_is_read_as_sbatch_reads_it(text, minutes):
    assert parameters(Options(slurm={"time": text}))["time"] == minutes


@pytest.mark.parametrize("given", [{"time": "soon"}, {"gpus": "-1"}, {"max_jobs": "0"}], ids=str)
def test_a_bad_value_is_refused(given):
    with pytest.raises(UsageError, match=next(iter(given))):
        parameters(Options(slurm=given))
