"""Trainings that share a process."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from small_runs import EXAMPLE, TINY, outcome, write_method

import oodbench
from oodbench.runner import crews
from oodbench.runner.api import plan_run
from oodbench.runner.options import Options
from oodbench.runner.session import Session
from oodbench.training.hardware import Hardware

CARD = Hardware(("cuda:0",), "bfloat16")
MEDDLING = """
def loss(self, model, batch):
    import tally
    tally.count += 1
    if self.context.trial == 2 and tally.count == 3:
        return torch.nan * super().loss(model, batch)
    noise = torch.rand(()) + random.random() + numpy.random.randn()
    return super().loss(model, batch) * noise.abs() / tally.count
"""


def test_trainings_that_take_turns_give_what_they_do_alone(monkeypatch):
    Path("tally.py").write_text("count = 0\n")
    methods = ["baseline", write_method("meddling", MEDDLING, "import numpy, random")]
    options = {"trials": 3, "set": {"epochs": 2}, "workers": 1, **TINY}
    alone = oodbench.run(methods, out="alone", **options)[3:]
    monkeypatch.setattr(
        "oodbench.runner.local.crews",
        lambda jobs, *_: [
            [job for job in jobs if job.recipe.method.built_in == kind] for kind in (True, False)
        ],
    )
    together = oodbench.run(methods, out="together", **options)[3:]
    assert [record.status for record in together] == ["passed", "failed", "passed"]
    assert list(map(outcome, together)) == list(map(outcome, alone))


@pytest.mark.parametrize(
    ("hardware", "gigabytes", "options", "sizes"),
    [
        (CARD, 80, {}, [crews.MAX_CREW, 2]),
        (CARD, 10, {}, [5, 5, 4]),
        (Hardware(("cuda:0", "cuda:1"), "bfloat16"), 80, {}, [7, 7]),
        (Hardware(("cpu",), "float32"), 80, {}, [1] * 14),
        (CARD, 80, {"model": "sakai_resnet_w64", "image_size": 42}, [1] * 14),
        (CARD, 80, {"method": EXAMPLE, "trials": 3}, [3, 1, 1, 1]),  # it does not declare `capturable`
    ],
)
def test_only_small_captured_trainings_share_a_process(monkeypatch, hardware, gigabytes, options, sizes):
    monkeypatch.setattr(crews, "gpu_bytes", lambda device: gigabytes * 1e9)
    session = Session(Options(**TINY | {"trials": crews.MAX_CREW + 2} | options))
    _, jobs = session.collect(plan_run(session))
    assert sorted(map(len, crews.crews(jobs, hardware, workers=4)), reverse=True) == sizes


def test_the_time_left_allows_for_trainings_that_share_a_worker(monkeypatch, capsys):
    monkeypatch.setattr(crews, "gpu_bytes", lambda device: 80e9)
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("oodbench.runner.reporter.time", clock)
    session, now = Session(Options(**TINY | {"trials": crews.MAX_CREW, "workers": 4})), 0
    session.hardware, planned = CARD, plan_run(session)
    _, jobs = session.collect(planned)
    session.announce(planned, [], jobs)
    with session.reporter.watching(session.estimates(jobs)):
        for tenth in range(5):  # a tenth of every training each 4 s, so 28 s are left at the last report
            now = 4 * tenth
            for job in jobs:
                session.reporter.event(job, tenth / 10)
    said = capsys.readouterr().err
    assert "with 1 worker on cuda:0" in said
    assert "about 28 s left" in said
