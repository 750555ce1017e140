"""Whether bfloat16 moves accuracy: pytest benchmarks/test_precision.py -m speed"""

import pytest

import oodbench
from oodbench.results.statistics import estimate
from oodbench.training.hardware import choose_hardware

pytestmark = pytest.mark.speed
SCORES = ("ind_accuracy", "ood_accuracy", "ood_accuracy_recomputed")


def test_bfloat16_against_float32_over_five_paired_trials(benchmark, report, device, tmp_path):
    # Where bfloat16 is not native it is over ten times slower, so the images are smaller there.
    size = None if choose_hardware(device).precision == "bfloat16" else 20
    options = {"dataset": "toys-orientations", "image_size": size, "device": device, "out": tmp_path}

    def trials(precision):
        return oodbench.run(trials=5, precision=precision, **options)

    exact, rounded = trials("float32"), benchmark.pedantic(trials, ("bfloat16",), rounds=1)
    figures = {}
    for name in SCORES:
        change = estimate([after[name] - before[name] for before, after in zip(exact, rounded, strict=True)])
        figures |= {f"{name}, change": change.mean, f"{name}, half of its 95 % interval": change.half_width}
    report(figures)
