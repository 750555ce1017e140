"""From records to tables of means. Only records of one configuration are ever pooled."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

import msgspec

from oodbench.protocol.protocols import is_own_model
from oodbench.protocol.settings import Value
from oodbench.results.pairing import Contender, Line, RecordsByTrial, compute_cost_ratio, pair_records
from oodbench.results.record import Record
from oodbench.results.statistics import Estimate, StratifiedSample, tied_with_best

_LEVEL_ORDER = {"low": 0, "medium": 1, "high": 2}


class PlainComparison(msgspec.Struct, frozen=True):
    """A row against plain training at the same cost, which is selected per scenario."""

    gain: Estimate
    methods: list[str]  # the plain methods that were selected
    cost: float | None  # theirs, relative to the baseline
    cost_ratios: tuple[float, float]  # their cost over the row's: the minimum and maximum over scenarios


class Row(msgspec.Struct):
    method: str
    values: str  # where the hyperparameters came from
    hyperparameters: dict[str, Value]
    trials: list[int]
    ood_accuracy: Estimate
    ind_accuracy: float
    degradation: float
    gain: Estimate | None  # in OoD accuracy over the baseline, paired by trial
    ood_accuracy_recomputed: float | None
    si_score: float | None
    cost: float | None  # images through the network in training, relative to the baseline
    is_reference: bool
    is_open: bool
    tied_with_best: bool | None = None
    gain_recomputed: Estimate | None = None  # with BN recomputed on both sides
    plain: PlainComparison | None = None


class Table(msgspec.Struct):
    dataset: str
    diversity: str
    protocol: str
    protocol_version: int
    model: str
    pretrained: bool
    image_shape: tuple[int, int, int]
    train_size: int
    data_digest: str
    rows: dict[Contender, Row]  # the best first
    lines: dict[Contender, Line]
    notes: list[str]
    ranking: str | None = None  # the name of a ranking; None for the table of one scenario
    is_open_ranking: bool = False

    @property
    def network(self) -> tuple[str, int, str, bool]:
        """Tables are compared with each other only where this is the same."""
        return self.protocol, self.protocol_version, self.model, self.pretrained

    @property
    def has_own_model(self) -> bool:
        return is_own_model(self.protocol, self.model)


def make_tables(
    records: Iterable[Record], reference: Iterable[Record] = (), open_methods: Collection[str] = ()
) -> list[Table]:
    """A table for each setting of `records`. Reference records join those that they fit."""
    own, others = _by_table(records), _by_table(reference)
    return [_table(own[key], others.get(key, []), open_methods) for key in sorted(own)]


def _by_table(records: Iterable[Record]) -> dict[tuple, list[Record]]:
    groups = defaultdict(list)
    for each in records:
        if each.status == "passed":
            level = _LEVEL_ORDER.get(each.diversity, len(_LEVEL_ORDER)), each.diversity.zfill(9)
            protocol = each.protocol != "quick", each.protocol, -each.protocol_version
            data = each.dataset, each.digests["data"]
            groups[protocol, data, each.model, each.pretrained, level].append(each)
    return groups


def _table(records: list[Record], reference: list[Record], open_methods: Collection[str]) -> Table:
    current = _current(records, False, open_methods) | _current(reference, True, open_methods)
    lines = pair_records(current)
    superseded, first = len(records) + len(reference) - sum(map(len, current.values())), records[0]
    return Table(
        dataset=first.dataset,
        diversity=first.diversity,
        protocol=first.protocol,
        protocol_version=first.protocol_version,
        model=first.model,
        pretrained=first.pretrained,
        image_shape=first.image_shape,
        train_size=first.sizes["train"],
        data_digest=first.digests["data"],
        rows=ranked_rows({contender: [line] for contender, line in lines.items()}),
        lines=lines,
        notes=[f"Older records left out: {superseded}."] * bool(superseded),
    )


def _current(
    records: Iterable[Record], is_reference: bool = False, open_methods: Collection[str] = ()
) -> dict[Contender, dict[int, Record]]:
    entries = defaultdict(list)
    for each in records:
        marks = each.tuning_rule == "ind", is_reference, each.method_name in open_methods
        entries[Contender(each.method, tuple(sorted(each.hand_set.items())), *marks)].append(each)
    return {contender: _newest_configuration(entry) for contender, entry in entries.items()}


def shown_records(records: Iterable[Record]) -> list[Record]:
    """Those that tables use: of each method, the ones with the code and values of its newest."""
    groups = _by_table(records).values()
    return [each for group in groups for trials in _current(group).values() for each in trials.values()]


def _newest_configuration(records: list[Record]) -> dict[int, Record]:
    """By trial, the records made with the same code and values as the newest one."""

    def configuration(each: Record) -> tuple:
        code = each.digests["code"], each.digests["model"], each.versions["oodbench"]
        return code, each.hyperparameters, each.origins

    records = sorted(records, key=lambda each: each.created)
    newest = configuration(records[-1])
    return dict(sorted({each.trial: each for each in records if configuration(each) == newest}.items()))


def ranked_rows(contenders: dict[Contender, list[Line]]) -> dict[Contender, Row]:
    """A row for each contender, the best first. Its scores are means over its lines.

    Open contenders come last, and are tested against each other only where there are no others.
    """
    rows = {contender: _row(contender, lines) for contender, lines in contenders.items()}
    order = sorted(rows, key=lambda each: (each.is_open, -round(rows[each].ood_accuracy.mean, 9), each.label))
    rivals = [each for each in order if each.is_open == order[0].is_open]
    scores = [sample_scores([line.records for line in contenders[key]], "ood_accuracy") for key in rivals]
    for contender, tied in zip(rivals, tied_with_best(scores), strict=True):
        rows[contender].tied_with_best = tied
    return {contender: rows[contender] for contender in order}


def sample_scores(scenarios: Sequence[RecordsByTrial], score: str) -> StratifiedSample:
    """A score in each trial that has it in all scenarios, with one stratum per dataset.

    The diversities of a dataset share images and cells within a trial, so their mean is one observation.
    """
    if not all(scenarios):
        return StratifiedSample((), {})
    strata = defaultdict(list)
    for records in scenarios:
        strata[next(iter(records.values())).dataset].append(records)
    values = {}
    for trial in scenarios[0]:
        scores: list[list] = [
            [getattr(records.get(trial), score, None) for records in stratum] for stratum in strata.values()
        ]
        if not any(None in stratum for stratum in scores):
            values[trial] = list(map(fmean, scores))
    return StratifiedSample(list(map(len, strata.values())), values)


def estimate_gain(
    scenarios: Sequence[RecordsByTrial], paired: Sequence[RecordsByTrial], score: str
) -> Estimate | None:
    """The mean of `score` in `scenarios` minus that in `paired`; None if they have no trial in common."""
    differences = sample_scores(scenarios, score) - sample_scores(paired, score)
    return differences.estimate_mean() if differences else None


def _compute_relative_cost(
    scenarios: Sequence[RecordsByTrial], baselines: Sequence[RecordsByTrial]
) -> float | None:
    trials = set.intersection(*map(set, (*scenarios, *baselines)))
    costs = [
        records[trial].images_forwarded / max(1, baseline[trial].images_forwarded)
        for records, baseline in zip(scenarios, baselines, strict=True)
        for trial in trials
    ]
    return fmean(costs) if costs else None


def _compare_with_plain_training(lines: Sequence[Line]) -> PlainComparison | None:
    plain = [line.plain for line in lines]
    if not (gain := estimate_gain([line.records for line in lines], plain, "ood_accuracy")):
        return None
    ratios = [compute_cost_ratio(line.plain, line.records) for line in lines]
    return PlainComparison(
        gain=gain,
        methods=sorted({record.method for records in plain for record in records.values()}),
        cost=_compute_relative_cost(plain, [line.baseline for line in lines]),
        cost_ratios=(min(ratios), max(ratios)),
    )


def _row(contender: Contender, lines: list[Line]) -> Row:
    scenarios, baselines = [line.records for line in lines], [line.baseline for line in lines]
    ood, first = sample_scores(scenarios, "ood_accuracy"), [line.first_record for line in lines]
    is_baseline = all(
        line.baseline.get(trial) is line.records[trial] for line in lines for trial in ood.values
    )

    def compute_mean(score: str) -> float | None:
        sample = sample_scores(scenarios, score)
        return sample.compute_mean() if len(sample) == len(ood) else None

    def estimate_baseline_gain(score: str) -> Estimate | None:
        return None if is_baseline else estimate_gain(scenarios, baselines, score)

    origins = (describe_values(record) if len(lines) == 1 else record.values for record in first)
    return Row(
        method=contender.method,
        values=", ".join(dict.fromkeys(origins)) + "; by InD accuracy" * contender.tuned_on_ind,
        hyperparameters=first[0].hyperparameters if len(lines) == 1 else dict(contender.hand_set),
        trials=list(ood.values),
        ood_accuracy=ood.estimate_mean(),
        ind_accuracy=compute_mean("ind_accuracy") or 0,
        degradation=compute_mean("degradation") or 0,
        gain=estimate_baseline_gain("ood_accuracy"),
        ood_accuracy_recomputed=compute_mean("ood_accuracy_recomputed"),
        si_score=compute_mean("si_score"),
        cost=_compute_relative_cost(scenarios, baselines),
        is_reference=contender.is_reference,
        is_open=contender.is_open,
        gain_recomputed=estimate_baseline_gain("ood_accuracy_recomputed"),
        plain=_compare_with_plain_training(lines),
    )


def describe_values(record: Record) -> str:
    text: str = record.values
    if record.values == "set by hand":
        text += ": " + ", ".join(f"{key}={value}" for key, value in record.hand_set.items())
    elif record.values == "borrowed" and record.tuned_on:
        same = record.tuned_on == f"{record.dataset}/{record.diversity}"
        text += " from a search with other code, data or values" if same else f" from {record.tuned_on}"
    return text + (f"; is {record.selected}" if record.selected else "")
