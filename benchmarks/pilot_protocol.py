"""Measure the seed noise on trial 0 that the `quick` protocol was chosen by.

    python benchmarks/pilot_protocol.py                                # the default baseline
    python benchmarks/pilot_protocol.py weight_decay=0,bn_momentum=0.99 lr=0.03
    python benchmarks/pilot_protocol.py --method pilot_invariance partner_in_inference_mode=true

Each argument is one configuration. Trainings are stored in results/pilot, so the same command resumes.
"""

import argparse
from collections import defaultdict
from statistics import fmean, stdev, variance

import pilot_methods  # noqa: F401  (registers the methods)

import oodbench

EMBEDDED_DATASETS = ["mnist-positions", "toys-illuminations", "toys-orientations"]


def print_seed_noise(method: str, configuration: str, datasets: list[str], seed_count: int) -> None:
    variants = [f"{method}[{configuration},seed={seed}]" for seed in range(1, seed_count + 1)]
    records_by_dataset = defaultdict(list)
    for record in oodbench.run(variants, dataset=datasets, trial=0, out="results/pilot"):
        if record.method_name == method:
            records_by_dataset[record.dataset].append(record)
    print(f"{method}[{configuration}]")
    variances = []
    for dataset, records in records_by_dataset.items():
        scores = [record.ood_accuracy for record in records]
        lowest_ind = min(record.ind_accuracy for record in records)
        variances.append(variance(scores))
        print(f"  {dataset}: OoD {fmean(scores):.1f} ± {stdev(scores):.1f}, lowest InD {lowest_ind:.1f}")
    print(f"  pooled standard deviation: {fmean(variances) ** 0.5:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("configurations", nargs="*", default=[""], metavar="KEY=VALUE,...")
    parser.add_argument("--method", default="pilot_baseline", choices=["pilot_baseline", "pilot_invariance"])
    parser.add_argument("--dataset", action="append")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for text in arguments.configurations:
        print_seed_noise(arguments.method, text, arguments.dataset or EMBEDDED_DATASETS, arguments.seeds)
