"""Where a job's scripts and notebooks work: a lasting copy of its files, as a workspace holds.

It cannot be the shipped files, which all tasks share and the runner may delete at any time. It
cannot be a copy for each version, because later runs must see what a task writes. So there is one
copy, which one version uses at a time.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import msgspec

from headrace.extending import Call
from headrace.kinds.scripts import CHECKSUMS
from headrace_model.errors import UsageError

# Hidden, so that a runner started in the project neither ships it nor redeploys for it.
_FOLDER = ".workspace"


def enter_working_folder(stack: ExitStack, call: Call, root: Path, file: Path) -> Path:
    """For the script or notebook `file`, below `root`. It is ours until `stack` closes."""
    if not call.task.config.get("is_of_a_job"):
        return Path.cwd()
    if root != call.context.code_dir or not (root / CHECKSUMS).exists():
        return file.parent  # in the attempt's own checkout, or a test's project
    workspace = Path(_FOLDER, call.context.workflow).absolute()
    try:
        stack.enter_context(locked_at_version(workspace, root))
    except OSError as error:
        raise UsageError(
            f"The job's files cannot be copied to {workspace}: {error}. "
            "Start the runner in a folder that it may write to."
        ) from None
    folder = workspace / file.parent.relative_to(root)
    print(f"It works in {folder}, which has the files that were shipped.")
    return folder


@contextmanager
def locked_at_version(workspace: Path, shipped: Path) -> Iterator[None]:
    """Attempts of one version share the workspace. Later attempts queue behind one that waits."""
    workspace.mkdir(parents=True, exist_ok=True)
    with (workspace / ".in-use").open("a+") as in_use:
        with (workspace / ".lock").open("a+") as queue:
            _lock(queue, f"its turn at {workspace}")
            if _checksums(workspace) != _checksums(shipped):
                _lock(in_use, f"tasks of another version of the job to leave {workspace}")
            _bring_up_to_date(workspace, shipped)
            fcntl.flock(in_use, fcntl.LOCK_SH)
        yield


def _lock(file: IO[str], why_wait: str) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print(f"It waits for {why_wait}.", flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)


def _bring_up_to_date(workspace: Path, shipped: Path) -> None:
    """As a deploy to a workspace does, it leaves alone what tasks have written."""
    before, now = _checksums(workspace), _checksums(shipped)
    if before != now:  # if this is cut short, the checksums must match neither version
        (workspace / CHECKSUMS).unlink(missing_ok=True)
    for name in before.keys() - now.keys():
        (workspace / name).unlink(missing_ok=True)
        with suppress(OSError):  # unless it is empty: a file may be about to take its name
            os.removedirs((workspace / name).parent)
    for name, checksum in now.items():
        if before.get(name) != checksum or not (workspace / name).exists():
            _copy(shipped, workspace, name)
    _copy(shipped, workspace, CHECKSUMS)


def _checksums(folder: Path) -> dict[str, int]:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((folder / CHECKSUMS).read_bytes(), type=dict[str, int])
    return {}


def _copy(shipped: Path, workspace: Path, name: str) -> None:
    """In one step, as another task may be reading it."""
    unfinished = workspace / ".unfinished"
    shutil.copyfile(shipped / name, unfinished)
    unfinished.chmod((shipped / name).stat().st_mode | 0o200)
    (workspace / name).parent.mkdir(parents=True, exist_ok=True)
    unfinished.replace(workspace / name)
