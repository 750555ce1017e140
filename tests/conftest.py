import os
import sys
from dataclasses import replace

import msgspec
import pytest
from small_runs import STORED, TINY

import oodbench
from oodbench import plugins
from oodbench.methods import registry
from oodbench.protocol.protocols import PROTOCOLS, QUICK
from oodbench.results.store import Store

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["OODBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def clean_slate(tmp_path, monkeypatch):
    """Each test works in an empty folder, and leaves no plug-in behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(plugins, "_texts", {})
    yield
    for name in set(registry._registered) - set(registry.BUILT_IN):
        del registry._registered[name]
    for name, module in sys.modules.copy().items():
        if name.startswith("oodbench_file_") or str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


@pytest.fixture
def trainings(monkeypatch):
    """Runs jobs in this process, which saves starting workers. Gives the list of the jobs that were run."""
    from oodbench.runner.execute import execute

    jobs_run = []

    def run_here(jobs, hardware, workers):
        for job in jobs:
            jobs_run.append(job)
            events = []
            execute([job], hardware.devices[0], hardware.precision, lambda *both, to=events: to.append(both))
            yield from events

    monkeypatch.setattr("oodbench.runner.session.run_locally", run_here)
    return jobs_run


@pytest.fixture
def short_protocol(monkeypatch):
    """The baseline takes 6 steps, and late stopping 18."""
    monkeypatch.setitem(PROTOCOLS, "quick", replace(QUICK, baseline_steps=6))


@pytest.fixture
def run(trainings, short_protocol):
    return lambda method=(), **options: oodbench.run(method, **TINY | {"trial": 1} | options)


@pytest.fixture
def tune(trainings, short_protocol):
    return lambda method=(), **options: oodbench.tune(method, **TINY | options)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line in this process. Gives standard output and standard error."""
    from oodbench.cli.main import main

    def call(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["oodbench", *map(str, words)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            main()
        captured = capsys.readouterr()
        assert ended.value.code == status, captured.out + captured.err
        return captured

    return call


@pytest.fixture
def store():
    """Stores a record with made-up scores in ./results."""
    (model,) = oodbench.load_records(STORED)

    def save(method, trial, ood, **changes):
        fields = {
            "method": method,
            "trial": trial,
            "key": f"{ood}",
            "ind_accuracy": 90.0,
            "ood_accuracy": ood,
        }
        fields |= {
            "degradation": 90 - ood,
            "values": "tuned",
            "origins": dict.fromkeys(model.origins, "tuned"),
        }
        return Store("results").save(msgspec.structs.replace(model, **fields | changes))

    return save
