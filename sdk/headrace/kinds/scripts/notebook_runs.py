"""What `dbutils.notebook.run` needs besides running cells: the file, and a time limit."""

import ctypes
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextvars import copy_context
from pathlib import Path
from threading import Thread

from headrace.kinds.scripts.dbutils import NotebookExit
from headrace.kinds.scripts.mapped_paths import MappedPaths, how_to_map
from headrace.kinds.scripts.notebook_cells import find_notebook
from headrace.kinds.scripts.spark import in_plain_words
from headrace_model.errors import BadValue, HeadraceError


class NotebookFailed(HeadraceError):
    pass


class _TimedOut(BaseException):
    """Raised inside the notebook, where no `except Exception` may stop it."""


def locate(written: str, caller: Path, root: Path, shipped_paths: Mapping[str, str]) -> Path:
    """`shipped_paths` are the mapped paths that lead into the project, whose copy is `root`."""
    if (mapped := MappedPaths(shipped_paths).place_of(written)) is not None:
        path = root / mapped
    else:  # an absolute one may have been made from the caller's own
        path = caller.parent / written.removeprefix("/Workspace")
    if found := find_notebook(Path(os.path.normpath(path))):
        return found
    if written.startswith("/") and mapped is None and not path.is_relative_to(root):
        raise BadValue(how_to_map(written, "a folder of the project"))
    raise BadValue(f"There is no notebook {written!r} to run.")


def run_within(seconds: float, name: str, run_cells: Callable[[], None]) -> str | None:
    """Gives its exit value. It runs in a thread, as a process would need a Spark of its own."""
    ended: Future[str | None] = Future()

    def run() -> None:
        try:
            run_cells()
            ended.set_result(None)
        except NotebookExit as ending:
            ended.set_result(ending.value)
        except BaseException as error:
            ended.set_exception(error)

    thread = Thread(target=copy_context().run, args=(run,), daemon=True)
    thread.start()
    if not wait([ended], seconds or None).done:
        id = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(id, ctypes.py_object(_TimedOut))
        raise NotebookFailed(f"The notebook {name} timed out after {seconds} seconds (TIMEDOUT).")
    if error := ended.exception():
        cause = in_plain_words(error)
        raise NotebookFailed(
            f"The notebook {name} failed. {type(cause).__name__}: {cause}"
        ) from cause
    return ended.result()
