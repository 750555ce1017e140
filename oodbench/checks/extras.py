"""Tier 1 for unranked settings. It reads stored files alone, since their images may not be at hand."""

from collections.abc import Sequence

from oodbench.checks import consistency
from oodbench.checks.failure import CheckFailed, expect
from oodbench.methods.info import MethodInfo
from oodbench.protocol.protocols import get_protocol
from oodbench.results.entries import Setting
from oodbench.results.record import Record
from oodbench.results.tuning import Tuning, best_point, merit


def check_extra(
    record: Record, setting: Setting, method: MethodInfo, searches: Sequence[Tuning | None]
) -> None:
    """`searches` holds the method's own, or for a selection those of its parts."""
    version = get_protocol(setting.protocol).version
    expect("the record has another protocol_version", version, record.protocol_version)
    consistency.check_length(record)
    if setting.set is not None:
        fitting = {key: value for key, value in setting.set.items() if key in record.hyperparameters}
        expect("other values were set by hand", fitting if record.selected else setting.set, record.hand_set)
        expect(
            "the record has searched values", set(), {*record.origins.values()} - {"set by hand", "defaults"}
        )
        return
    presets = get_protocol(setting.protocol).presets(1, 0)  # the data and the model change no grid's size
    own = {name: spec for name, spec in method.settings.items() if not spec.get_source_method(presets)}
    if not method.parts and not any(
        presets[spec.preset][1] if spec.preset else spec.grid for spec in own.values()
    ):
        expect("the record's values have another origin", {"defaults"}, set(map(record.origins.get, own)))
        defaults = {name: each.default for name, each in own.items() if not each.preset}
        expect(
            "the record's values are not the defaults",
            record.hyperparameters | defaults,
            record.hyperparameters,
        )
        return
    expect("the record's values have another origin", "tuned", record.values)
    found = [each for each in searches if each is not None]
    if len(found) < len(searches):
        raise CheckFailed("a search on trial 0 is missing from the tuned/ folders")
    winner = max(found, key=lambda each: merit(best_point(each.points, "ood"), "ood"))
    expect("the record is not of the winner of trial 0", winner.method, record.selected or record.method)
    consistency.check_best(winner, record)
