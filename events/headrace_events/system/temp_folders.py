"""Temporary folders that a later process removes, if their owner is killed before it can."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from headrace_events.system.file_locks import try_lock

_PREFIX = "headrace-"
_OWNER = ".owner"


@contextmanager
def temp_folder() -> Iterator[Path]:
    with (
        ExitStack() as held,
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name,
    ):
        folder = Path(name).resolve()
        # The file gets its name once it is locked, so that it is never seen unlocked while we run.
        try_lock(draft := folder / f"{_OWNER}-to-be", held)
        draft.rename(folder / _OWNER)
        yield folder


def remove_abandoned_folders() -> None:
    """Only this user's. A folder with no owner file may be in use, and stays."""
    for owner in list(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_OWNER}")):
        with suppress(OSError), ExitStack() as held:
            if owner.parent.lstat().st_uid == os.getuid() and try_lock(owner, held):
                shutil.rmtree(owner.parent, ignore_errors=True)
