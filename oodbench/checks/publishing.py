"""Putting methods on a board: tuning and training them, and writing their folders."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from oodbench.checks import conformance, consistency
from oodbench.checks.inspection import Place, plan_place, replayed_place
from oodbench.checks.replay import Replay, Trace, trace
from oodbench.checks.uses import detected_uses
from oodbench.data.registry import dataset_names
from oodbench.errors import CaseFailure, UsageError, unknown
from oodbench.locations import bundled, write_atomically
from oodbench.methods.info import MethodInfo
from oodbench.methods.registry import find_methods, submitted_files
from oodbench.protocol.protocols import PAPER, get_protocol
from oodbench.results.entries import USES, Entry, Required, Setting, required_of
from oodbench.results.record import Record
from oodbench.results.store import Store, encode, load_tunings, read, setting_folder
from oodbench.results.tuning import Tuning
from oodbench.runner.options import Options, several
from oodbench.runner.plan import Trained
from oodbench.runner.scenarios import (
    Scenario,
    Variant,
    options_of,
    scenario_of,
    select_scenarios,
    select_search_scenarios,
)
from oodbench.runner.session import Session
from oodbench.runner.tuning import run_searches, searches_for
from oodbench.runner.values import TunedValues, grids


@dataclass(frozen=True)
class Update:
    method: MethodInfo
    entry: Entry
    settings: list[Setting]  # to train; what the folder holds of the entry's others stays

    @property
    def kept_settings(self) -> list[Setting]:
        listed = self.entry.own_settings + self.entry.extras
        return [setting for setting in listed if setting not in self.settings]


def submit(file: str, to: Path, author: str, reference: str, uses: Sequence[str], options: Options) -> Path:
    """Check, tune and train the method in a file, and write its folder below `to`."""
    _refuse_unknown_uses(uses, "value of --uses")
    if not file.endswith(".py"):
        raise UsageError(f"{file} is not a Python file. `oodbench new {file}` writes one to start from.")
    method, *others = find_methods(file)
    if others:
        raise UsageError(f"{file} registers {len(others) + 1} methods. A submission holds one.")
    folder, required = to / method.name, _select_board_config(to, options)
    settings = [Setting(*pair) for pair in required.settings]
    in_place = Path(file).resolve().parent == (folder / "source").resolve()
    earlier = Entry(method=method.name, description="", author="", reference="", uses=[], settings=[])
    if (path := folder / "entry.json").is_file():
        earlier = read(path, Entry)
    elif folder.exists() and not in_place:
        raise UsageError(f"{folder} exists and is no submission. Move it, or choose another --to.")
    session = Session(options)
    tuned, variant = TunedValues(session.store.folder), Variant(method)
    for setting in settings:
        scenario = scenario_of(setting)
        epochs = grids(variant, scenario).get("epochs") or [tuned.resolve(variant, scenario).values["epochs"]]
        consistency.check_budget(variant, scenario, max(map(int, epochs)) * scenario.steps_per_epoch)
    conformance.check_all(conformance.default_recipe(method, tuned))
    session.reporter.say(f"conformance/{method.name} PASSED")
    entry = Entry(
        method=method.name,
        description=method.summary,
        author=author or earlier.author,
        reference=reference or earlier.reference,
        uses=list(uses or set(earlier.uses) - {"condition-labels"}),  # that one is always detected
        settings=required.settings,
        extras=_select_ready_rankings(required, session) + earlier.extras,
    )
    entry.extras = entry.extras_beside(settings)
    publish([Update(method, entry, settings + entry.extras)], to, session)
    return folder


def _select_board_config(to: Path, options: Options) -> Required:
    """The scenarios asked for, or else the board's, or else the reference board's."""
    if not several(options.dataset) and not several(options.diversity):
        return required_of(to if required_of(to).settings else bundled("baselines"))
    for source in several(options.dataset):
        if source not in (*dataset_names(), "all"):
            raise UsageError(f"a board names its datasets, and {source} is not in `oodbench list datasets`.")
    pairs = [(scenario.dataset.name, scenario.diversity) for scenario in select_scenarios(options)]
    return Required(settings=pairs, methods=[])


def _select_ready_rankings(required: Required, session: Session) -> list[Setting]:
    """The scenarios of each further ranking whose datasets are all ready."""
    ready, settings = set(dataset_names(ready_only=True)), []
    for title, pairs in required.rankings.items():
        if missing := sorted({dataset for dataset, _ in pairs} - ready):
            session.reporter.say(
                f"note: the ranking {title!r} is not entered, since it needs {', '.join(missing)}. "
                "`oodbench list datasets` says how to get them; then submit again."
            )
        else:
            settings += [Setting(*pair) for pair in pairs]
    return settings


def publish(updates: Sequence[Update], board: Path, session: Session) -> None:
    """Tune and train the methods, then write their folders."""
    _refuse_what_is_out_of_reach(updates, session)
    updates = [replace(update, entry=_with_detected_uses(update, session)) for update in updates]
    settings = dict.fromkeys(setting for update in updates for setting in update.settings)
    scenarios = {setting: scenario_of(setting) for setting in settings}
    variants = {update.method.name: Variant(update.method) for update in updates}
    tunings = _collect_searches(updates, scenarios, board, session)
    tuned = TunedValues(session.store.folder, pinned=tunings)
    places = [
        Place(setting, update.method.name, trial)
        for update in updates
        for setting in update.settings
        for trial in setting.trial_numbers
    ]
    planned = {at: plan_place(at, variants[at.method].info, scenarios[at.setting], tuned) for at in places}
    records = dict(zip(planned, session.complete(list(planned.values())), strict=True))
    if failed := [f"{each.id} failed: {each.error}" for each in records.values() if each.status == "failed"]:
        raise CaseFailure("\n".join([*failed, "Nothing was written, since an entry needs every trial."]))
    for update in updates:
        name, folder = update.method.name, board / update.method.name
        draft = Store(board / f".{name}.partial")
        shutil.rmtree(draft.folder, ignore_errors=True)
        traces = _keep_other_settings(update, folder, draft)
        own = update.entry.own_settings
        for place, each in planned.items():
            if place.method != name:
                continue
            draft.save(_portable(records[place], place.setting))
            if isinstance(each, Trained):
                consistency.check_budget(variants[name], scenarios[place.setting], records[place].steps)
                if place.setting in own and place == replayed_place(own, name, place.setting.dataset):
                    traces[place.setting.dataset] = trace(each.recipe)
        for tuning in tunings:
            if tuning.method == name:
                draft.save_tuning(tuning)
        if traces:
            write_atomically(draft.folder / "replay.json", encode(Replay(traces=traces)))
        write_atomically(draft.folder / "entry.json", encode(update.entry))
        _write_source(update.method, draft.folder / "source")
        _replace_folder(folder, draft.folder)


def _collect_searches(
    updates: Sequence[Update], scenarios: Mapping[Setting, Scenario], board: Path, session: Session
) -> list[Tuning]:
    """The searches of the updated entries. A stored one stays while a record that is kept depends on it."""
    kept_searches: list[Tuning] = []
    variants: dict[Scenario, list[Variant]] = defaultdict(list)
    for update in (update for update in updates if not update.method.parts):
        names = {setting.search_name for setting in update.kept_settings if setting.set is None}
        stored = load_tunings(board / update.method.name)
        kept_searches += [search for search in stored if Setting.of(search).search_name in names]
        for scenario in select_search_scenarios(
            scenarios[setting]
            for setting in update.settings
            if setting.set is None and setting.search_name not in names
        ):
            variants[scenario].append(Variant(update.method))
    tuned = TunedValues(session.store.folder)
    searches = [
        search for scenario in variants for search in searches_for(variants[scenario], scenario, tuned)
    ]
    return kept_searches + run_searches(searches, session)


def _refuse_what_is_out_of_reach(updates: Sequence[Update], session: Session) -> None:
    ready, problems = dataset_names(ready_only=True), []
    for update in updates:
        for each in (each for each in update.settings if each in update.entry.extras):
            if each.dataset not in ready or (each.protocol == PAPER.name and not session.hardware.is_gpu):
                lacking = "a GPU" if each.dataset in ready else "its images"
                problems.append(f"{each.name}/{update.method.name} has to be trained, which needs {lacking}.")
    if problems:
        advice = "Provide that, or take these out of `extras` in the entry.json. Nothing was trained."
        raise UsageError("\n".join([*problems, advice]))


def _refuse_unknown_uses(uses: Sequence[str], kind: str) -> None:
    for each in uses:
        if each not in USES:
            raise unknown(kind, each, USES)


def _with_detected_uses(update: Update, session: Session) -> Entry:
    _refuse_unknown_uses(update.entry.uses, f"use in {update.method.name}/entry.json")
    uses = set(update.entry.uses)
    if not update.method.parts:
        uses |= detected_uses(conformance.default_recipe(update.method, TunedValues(session.store.folder)))
    entry = msgspec.structs.replace(update.entry, uses=[each for each in USES if each in uses])
    if uses:
        ranking = "open" if entry.is_open else "main"
        session.reporter.say(f"{entry.method} uses {', '.join(entry.uses)}: it is in the {ranking} ranking")
    return entry


def _keep_other_settings(update: Update, folder: Path, draft: Store) -> dict[str, Trace]:
    """Copy the records of the settings that are not trained again, and give their datasets' replays."""
    kept = update.kept_settings
    for each in kept:
        model = each.model or get_protocol(each.protocol).model
        inside = setting_folder(each.protocol, model, each.pretrained, each.dataset, each.diversity)
        for part in folder.glob(f"records/{inside}"):
            shutil.copytree(part, draft.folder / part.relative_to(folder))
    path = folder / "replay.json"
    return read(path, Replay).traces if kept and path.exists() else {}


def _portable(record: Record, setting: Setting) -> Record:
    """Without the paths of the submitter's machine."""
    case = record.dataset, record.diversity, record.method, record.trial
    command = options_of(setting).command(*case, setting.set or {})
    return msgspec.structs.replace(record, weights="", command=command)


def _write_source(method: MethodInfo, folder: Path) -> None:
    sources = method.snapshot.sources if method.snapshot and not method.built_in else {}
    for module, (file, text) in sources.items():
        is_main = Path(file) == Path(method.source).resolve()
        if not is_main and Path(file) in map(Path.resolve, submitted_files().values()):
            continue  # it extends a method that comes with oodbench
        parts = [method.name] if is_main else module.split(".") + ["__init__"] * file.endswith("__init__.py")
        path = folder.joinpath(*parts).with_suffix(".py")
        if path.exists():
            raise UsageError(f"a helper has the method's own name, {path.name}. Rename the helper.")
        write_atomically(path, text.encode())


def _replace_folder(folder: Path, draft: Path) -> None:
    """Files that are not oodbench's, such as a README, stay."""
    folder.mkdir(parents=True, exist_ok=True)
    for part in sorted(draft.iterdir()):
        if part.name == "source":
            shutil.copytree(part, folder / part.name, dirs_exist_ok=True)
            continue
        if part.is_dir():
            shutil.rmtree(folder / part.name, ignore_errors=True)
        part.replace(folder / part.name)
    shutil.rmtree(draft)
