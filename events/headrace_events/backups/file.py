"""The format of a backup file.

    "headrace backup\\n", and the format's version in 2 bytes
    frames: a length in 4 bytes, then a MessagePack list of records, compressed with zlib
    the manifest as JSON, then its length in 4 bytes
    the SHA-256 of all that

The manifest comes last, as a backup is of the moment at which its copying ends. The frames may
hold records outside the manifest's offsets, which are no part of it.
"""

import hashlib
import os
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from headrace_events.records import Delivery, Partition
from headrace_model.errors import BadValue, NewerFormat, UsageError
from headrace_model.limits import MIB

VERSION = 1
NOTE_BYTES = 4096
_FAILED = b"\nheadrace backup failed: "
_MAGIC = b"headrace backup\n"
_VERSION = struct.Struct(">H")
_LENGTH = struct.Struct(">I")
_HEADER_BYTES = len(_MAGIC) + _VERSION.size
_DIGEST_BYTES = hashlib.sha256().digest_size
_FRAME_BYTES = MIB
_RECORD_OVERHEAD = 200
_FASTEST = 1

_Headers = list[tuple[str, bytes | None]]  # another program's header may have no value
_Row = tuple[str, int, int, bytes | None, bytes | None, _Headers, float]
_decode_rows = msgspec.msgpack.Decoder(list[_Row]).decode


class StoredPartition(Struct, frozen=True):
    topic: str
    number: int
    start: int
    end: int


class Manifest(Struct, frozen=True):
    time: datetime
    storage_format: int
    partition_count: int
    partitions: list[StoredPartition]


class BackupEncoder:
    """Each call gives the next bytes of the file, if there are any yet."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._rows: list[object] = []
        self._size = 0
        self._header = _MAGIC + _VERSION.pack(VERSION)

    def add(self, records: Sequence[Delivery]) -> bytes:
        frames = []
        for partition, offset, key, value, headers, time in records:
            self._rows.append((*partition, offset, key, value, headers, time))
            self._size += len(key or b"") + len(value or b"") + _RECORD_OVERHEAD
            if self._size >= _FRAME_BYTES:
                frames.append(self._end_frame())
        return b"".join(frames)

    def finish(self, manifest: Manifest) -> bytes:
        text = msgspec.json.encode(manifest)
        rest = self._end_frame() + self._digested(text + _LENGTH.pack(len(text)))
        return rest + self._digest.digest()

    def _end_frame(self) -> bytes:
        frame = zlib.compress(msgspec.msgpack.encode(self._rows), _FASTEST)
        header, self._header, self._rows, self._size = self._header, b"", [], 0
        return self._digested(header + _LENGTH.pack(len(frame)) + frame)

    def _digested(self, data: bytes) -> bytes:
        self._digest.update(data)
        return data


def note_of_failure(reason: str) -> bytes:
    """What a download ends with, in place of the rest, if the backup fails midway."""
    return _FAILED + reason.encode(errors="replace")[: NOTE_BYTES - len(_FAILED)]


def failure_in(last_bytes: bytes) -> str | None:
    _, found, reason = last_bytes.rpartition(_FAILED)
    return reason.decode(errors="replace") if found else None


@contextmanager
def writing(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """The file gets its name only once it is whole and on disk. Only its owner may read it."""
    _require_free(path, overwrite=overwrite)
    try:
        descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    except OSError as error:
        raise UsageError(f"Cannot write a backup in {path.parent}: {error.strerror}.") from error
    try:
        with open(descriptor, "w+b") as file:
            yield file
            file.flush()
            os.fsync(file)
        _require_free(path, overwrite=overwrite)
        os.replace(partial, path)
        _sync_folder(path.parent)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def _require_free(path: Path, *, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if path.is_symlink() or not path.is_file() or not _begins_as_backup(path):
        raise UsageError(f"{path} exists, and is not a backup file. Name a new file.")
    if not overwrite:
        raise UsageError(f"{path} exists. Name a new file, or replace it with --overwrite.")


def _begins_as_backup(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class BackupReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.size = os.fstat(file.fileno()).st_size
        self._frames_end = 0

    def check(self, on_progress: Callable[[int, int], None]) -> Manifest:
        """Reads all of the file. Call it first."""
        file = self._file
        damaged = BadValue(f"{file.name} is cut short or damaged. Use another backup.")
        header = file.read(_HEADER_BYTES)
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise BadValue(f"{file.name} is not a file that `headrace backup` wrote.")
        if (covered := self.size - _DIGEST_BYTES) < _HEADER_BYTES + _LENGTH.size:
            raise damaged
        if (version := _VERSION.unpack_from(header, len(_MAGIC))[0]) > VERSION:
            raise NewerFormat(
                f"{file.name} needs a newer Headrace: it is a backup of version {version}, and "
                f"this one reads up to {VERSION}. Upgrade."
            )
        digest = hashlib.sha256(header)
        while piece := file.read(min(MIB, covered - file.tell())):
            digest.update(piece)
            on_progress(file.tell(), covered)
        if digest.digest() != file.read():
            raise damaged
        manifest_end = file.seek(covered - _LENGTH.size)
        self._frames_end = file.seek(manifest_end - self._read_length())
        return msgspec.json.decode(file.read(manifest_end - self._frames_end), type=Manifest)

    def frames(self) -> Iterator[list[Delivery]]:
        self._file.seek(_HEADER_BYTES)
        while self._file.tell() < self._frames_end:
            try:
                rows = _decode_rows(zlib.decompress(self._file.read(self._read_length())))
            except (zlib.error, struct.error):
                raise BadValue(f"{self._file.name} has changed since it was checked.") from None
            yield [
                Delivery(Partition(topic, number), offset, key, value, headers, time)  # type: ignore[arg-type]
                for topic, number, offset, key, value, headers, time in rows
            ]

    def _read_length(self) -> int:
        return int(_LENGTH.unpack(self._file.read(_LENGTH.size))[0])


@contextmanager
def reading(path: Path) -> Iterator[BackupReader]:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a plain file. Name one that `headrace backup` wrote.")
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        yield BackupReader(file)
