"""A folder of results: records, tuned values and final weights. A stored record is never overwritten."""

import gc
import io
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import msgspec

from oodbench.errors import UsageError
from oodbench.locations import write_atomically
from oodbench.protocol.cases import Case
from oodbench.protocol.hashing import digest
from oodbench.protocol.protocols import TUNING_TRIAL
from oodbench.results.leaderboard import shown_records
from oodbench.results.record import Record
from oodbench.results.tuning import Tuning


class _Versioned(msgspec.Struct):
    format: int


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.work = self.folder / ".work"  # locks, checkpoints and queued jobs

    def prepare(self) -> None:
        try:
            self.work.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot write results to {self.folder}: {error.strerror}. Choose another --out."
            ) from None

    def find(self, stem: str, precision: str | None) -> Record | None:
        """A finished record of a case, under whatever label. Without a precision, any will do."""
        start = self.folder / stem
        path = min(start.parent.glob(f"{start.name}-{precision or '*'}-*.json"), default=None)
        return read(path, Record).at(path) if path else None

    def save(self, result: Record) -> Record:
        """Store a record, unless it is there already with the same label and the same origin of values."""
        label = digest(result.method, result.origins, result.tuned_on, result.tuning_rule)[:6]
        path = self.folder / f"{stem_of(result)}-{result.precision}-{label}.json"
        if not path.exists():
            _write_as_new(path, result)
        return read(path, Record).at(path)

    def bring_forward(self, results: Sequence[Record]) -> None:
        """Store again those that newer records hide from the tables, as after an edit that was undone."""
        paths = {each.path: each for each in results if each.path and each.trial != TUNING_TRIAL}
        beside = []
        for path in (
            file for folder in {each.parent for each in paths} for file in folder.glob("[1-9]*.json")
        ):
            with suppress(UsageError):  # the tables name a damaged file; it must not spoil another's run
                beside.append(read(path, Record))
        shown = {(each.id, each.key, each.values) for each in shown_records(beside)}
        for path, each in paths.items():
            if (each.id, each.key, each.values) not in shown:
                _write_as_new(path.with_stem(f"{path.stem}-{digest(now())[:6]}"), each)

    def save_tuning(self, result: Tuning) -> None:
        name = f"{result.method}-{digest(result.digests, result.fixed, result.rule)[:8]}.json"
        write_atomically(self.folder / "tuned" / _folder_of(result) / name, encode(result))


def _write_as_new(path: Path, result: Record) -> None:
    result = msgspec.structs.replace(result, created=now())
    result.checksum = checksum(encode(result))
    write_atomically(path, encode(result))


def stem_of(case: Case) -> str:
    """How the paths of a case's records begin, relative to a results folder."""
    return f"records/{_folder_of(case)}/{_safe(case.method_name)}/{_safe(f'{case.trial}-{case.key}')}"


def setting_folder(protocol: str, model: str, pretrained: bool, dataset: str, diversity: str) -> str:
    return "/".join(map(_safe, (protocol, model + "+pretrained" * pretrained, dataset, diversity)))


def _folder_of(item: Case | Tuning) -> str:
    return setting_folder(item.protocol, item.model, item.pretrained, item.dataset, item.diversity)


def _safe(name: str) -> str:
    return re.sub(r"^\.|[^\w.+-]", "_", name)[:100]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def checksum(content: bytes) -> str:
    return digest(msgspec.json.decode(content.removeprefix(BOM_UTF8)) | {"checksum": ""})


def encode(item: msgspec.Struct) -> bytes:
    """JSON with one field on each line, which keeps files small and their diffs readable."""
    fields = sorted(msgspec.structs.asdict(item).items(), key=lambda field: field[0] != "format")
    lines = (b' "%s": %s' % (name.encode(), msgspec.json.encode(value)) for name, value in fields)
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


@cache
def _newest_format(kind: type[msgspec.Struct]) -> int:
    return next(field.default for field in msgspec.structs.fields(kind) if field.name == "format")


def read[Stored: msgspec.Struct](path: Path, kind: type[Stored]) -> Stored:
    """Any of oodbench's versioned JSON files."""
    try:
        with io.FileIO(path) as file:  # unbuffered, which counts over thousands of files
            content = file.readall().removeprefix(BOM_UTF8)
        version = msgspec.json.decode(content, type=_Versioned).format
        if version > _newest_format(kind):
            raise UsageError(
                f"{path} has format {version}, which is newer than this oodbench reads. Upgrade it."
            )
        item = msgspec.json.decode(content, type=kind)
        if isinstance(item, Record) and not item.is_whole:
            raise msgspec.DecodeError("scores, sizes or digests are missing")
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        advice = "Restore it, or delete it and run it again" if kind in (Record, Tuning) else "Correct it"
        raise UsageError(f"{path} is damaged: {error}. {advice}.") from None
    return item


def stored_files(folder: Path, part: str) -> Iterator[Path]:
    """The JSON files below every folder named `part`, so that results folders can be nested and merged."""
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        inside = Path(root).relative_to(folder).parts
        if next((name for name in inside if name in ("records", "tuned")), None) == part:
            parent = Path(root)
            yield from (parent / name for name in sorted(names) if name.endswith(".json") and name[0] != ".")


@contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold many small lists and no cycles. Searching them for one takes as long as reading them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def load_records(folder: str | Path = "results") -> list[Record]:
    """Every record below a folder. One that cannot be read is an error, never left out."""
    root = Path(folder).expanduser().absolute()
    if not root.is_dir():
        raise UsageError(f"{folder} is not a folder. Name the folder that `oodbench run` wrote to.")
    return [read(path, Record).at(path) for path in stored_files(root, "records")]


def load_tunings(folder: Path) -> list[Tuning]:
    return [read(path, Tuning) for path in stored_files(folder, "tuned")]
