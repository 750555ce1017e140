"""The files in a folder, a tar archive or a zip archive. Members are read into memory, never unpacked."""

import lzma
import os
import re
import tarfile
import typing
import zipfile
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from oodbench.data.limits import MAX_MEMBER_BYTES
from oodbench.data.progress import progress
from oodbench.errors import UsageError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (*TAR_SUFFIXES, ".zip")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp")

_CLUTTER = re.compile(r"/(?:\.(?!\.?/)|(?:__MACOSX|Thumbs\.db|desktop\.ini)(?:/|$))", re.IGNORECASE)


class DamagedArchive(UsageError):
    pass


class Container(typing.Protocol):
    names: list[str]  # relative, with forward slashes
    folders: list[str]  # their time stamps change when files come or go

    def read(self, places: Iterable[int]) -> Iterator[str | bytes]:
        """The path or the content of each of these `names`. Ask in rising order."""

    def files(self, places: Iterable[int]) -> list[str]:
        """The files on disk that hold them."""


def open_container(path: Path) -> Container:
    if path.is_dir():
        return Folder(path)
    return Zip(path) if path.name.lower().endswith(".zip") else Tar(path)


def is_clutter(name: str) -> bool:
    """Hidden files, and what Finder and Explorer leave behind."""
    return _CLUTTER.search(f"/{name}") is not None


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = f"{root}{os.sep}"
        self.names: list[str] = []
        self.folders: list[str] = []
        self._walk("", ())
        self.names.sort()

    def _walk(self, prefix: str, above: tuple[str, ...]) -> None:
        folder = self.root + prefix
        real = os.path.realpath(folder)
        if real in above:  # a link that leads in a circle
            return
        self.folders.append(folder)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if is_clutter(entry.name):
                        continue
                    if entry.is_dir():
                        self._walk(f"{prefix}{entry.name}/", (*above, real))
                    elif entry.is_file() or entry.is_symlink():  # a broken link is reported as missing
                        self.names.append(prefix + entry.name)
        except OSError as error:
            raise UsageError(f"{folder} cannot be listed: {error.strerror}. Mend or move it.") from None

    def read(self, places: Iterable[int]) -> Iterator[str]:
        return iter(self.files(places))

    def files(self, places: Iterable[int]) -> list[str]:
        return [self.root + self.names[place] for place in places]


class _Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []
        self.folders: list[str] = []

    def files(self, places: Iterable[int]) -> list[str]:
        return [str(self.path)]

    def _check_size(self, place: int, size: int) -> None:
        if size > MAX_MEMBER_BYTES:
            raise UsageError(
                f"{self.names[place]} in {self.path} has {size:,} bytes; the limit for a file in an "
                f"archive is {MAX_MEMBER_BYTES:,}. Unpack the archive and give the folder."
            )


@contextmanager
def reading_archive(path: Path) -> Iterator[None]:
    """Turns whatever a damaged archive raises into one message."""
    try:
        yield
    except PermissionError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        RuntimeError,  # zipfile's word for a password or an unknown compression
    ) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise DamagedArchive(
            f"{path} is cut short, damaged or not an archive ({cause}). Download or copy it again."
        ) from None


class _StrictMember(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end, and so would drop images silently."""

    __slots__ = ()

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


class Tar(_Archive):
    """Read from front to back twice: for the names, then for the members that were chosen by name."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._offsets, self._sizes = array("q"), array("q")
        with (
            reading_archive(path),
            path.open("rb") as file,
            tarfile.open(fileobj=file, tarinfo=_StrictMember) as archive,
            progress(f"Listing {path.name}", path.stat().st_size) as report,
        ):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # else it keeps every header
                if member.isreg() and not is_clutter(member.name):
                    self.names.append(member.name.removeprefix("./"))
                    self._offsets.append(member.offset_data)
                    self._sizes.append(member.size)
                    if len(self.names) % 1024 == 0:
                        report(file.tell())
            while archive.fileobj.read(2**20):  # a compressed stream's checksum is at its very end
                pass
            report(file.tell())

    def read(self, places: Iterable[int]) -> Iterator[bytes]:
        with reading_archive(self.path), tarfile.open(self.path) as archive:
            for place in places:
                self._check_size(place, self._sizes[place])
                archive.fileobj.seek(self._offsets[place])
                yield archive.fileobj.read(self._sizes[place])


class Zip(_Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with reading_archive(path), zipfile.ZipFile(path) as archive:
            members = [(member.filename.replace("\\", "/"), member) for member in archive.infolist()]
        members = [(name, member) for name, member in members if not (name.endswith("/") or is_clutter(name))]
        self.names = [name for name, _ in members]
        self._members = [member for _, member in members]

    def read(self, places: Iterable[int]) -> Iterator[bytes]:
        with reading_archive(self.path), zipfile.ZipFile(self.path) as archive:
            for place in places:
                self._check_size(place, self._members[place].file_size)
                yield archive.read(self._members[place])
