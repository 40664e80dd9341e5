"""Notes which of a project's data files are read in this process."""

import inspect
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any

from headrace.execution.project_files import is_project_file


def record_files_read(root: Path) -> set[str]:
    """The set grows from now on. Its names are relative to `root`, and none is hidden."""
    read = set[str]()

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_ACCMODE:
            return
        if is_project_file(path := os.path.abspath(os.fsdecode(arguments[0])), root):
            name = path.removeprefix(f"{root}/")
            is_data = not name.endswith((".py", ".pyc")) and ".egg-info/" not in name
            if is_data and name.isprintable() and "/." not in f"/{name}" and not _by_cosmos(root):
                read.add(name)

    sys.addaudithook(on_event)
    return read


def _by_cosmos(root: Path) -> bool:
    """To make a checksum, it reads all of a dbt project's folder, with any database or export."""
    frame: FrameType | None = inspect.currentframe()
    while frame and not is_project_file(frame.f_code.co_filename, root):
        if str(frame.f_globals.get("__name__")).startswith("cosmos."):
            return True
        frame = frame.f_back
    return False
