"""Room that is set aside for pruning: SQLite cannot delete anything on a disk that is full."""

import shutil
from contextlib import suppress
from pathlib import Path

from headrace_model.limits import MIB

RESERVE_BYTES = 16 * MIB


def maintain(bus_file: Path) -> None:
    """A small bus has none, as pruning it would gain little."""
    reserve = _file(bus_file)
    if bus_file.stat().st_size < RESERVE_BYTES:
        reserve.unlink(missing_ok=True)
    elif not reserve.exists() and shutil.disk_usage(bus_file).free > 3 * RESERVE_BYTES:
        with suppress(OSError):
            reserve.write_bytes(bytes(RESERVE_BYTES))


def release_if_needed(bus_file: Path) -> None:
    if _file(bus_file).exists() and shutil.disk_usage(bus_file.parent).free < RESERVE_BYTES:
        _file(bus_file).unlink(missing_ok=True)


def _file(bus_file: Path) -> Path:
    return bus_file.with_suffix(".reserve")
