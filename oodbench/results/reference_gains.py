"""The gains of the reference records, for the table that ends `oodbench run`."""

from collections.abc import Collection
from pathlib import Path

from oodbench.locations import bundled
from oodbench.protocol.protocols import REPORTED_TRIALS
from oodbench.results.leaderboard import Table, estimate_gain
from oodbench.results.pairing import Contender, RecordsByTrial
from oodbench.results.record import Record
from oodbench.results.statistics import Estimate
from oodbench.results.store import read, stem_of


def load_reference_gains(table: Table, bundled_methods: Collection[str]) -> dict[Contender, Estimate]:
    """The five-trial gain of each row whose method and baseline are configured as in the reference.

    `bundled_methods` names the methods that ran oodbench's own code, as opposed to a user's namesake.
    """
    gains = {}
    for contender, line in table.lines.items():
        if contender.method == "baseline" or contender.method not in bundled_methods or not line.baseline:
            continue
        records = _load_reference_records(line.first_record)
        baseline = _load_reference_records(next(iter(line.baseline.values()))) if records else {}
        if baseline and (gain := estimate_gain([records], [baseline], "ood_accuracy")):
            gains[contender] = gain
    return gains


def _load_reference_records(record: Record) -> RecordsByTrial:
    """The reference records with the configuration of `record`; empty unless all reported trials exist."""
    if record.hand_set:
        return {}
    directory = bundled("baselines") / record.method_name / Path(stem_of(record)).parent
    stored = [read(path, Record) for path in directory.glob("[1-9]*.json")]
    matches = {
        reference.trial: reference
        for reference in sorted(stored, key=lambda reference: reference.created)
        if _get_configuration(reference) == _get_configuration(record)
    }
    if not matches.keys() >= set(REPORTED_TRIALS):
        return {}
    return {trial: matches[trial] for trial in REPORTED_TRIALS}


def _get_configuration(record: Record) -> tuple:
    """What the directory does not determine. A refactoring changes the code digest, so it is left out."""
    digests = record.digests["data"], record.digests["model"]
    return record.protocol_version, digests, record.method, record.selected, record.hyperparameters
