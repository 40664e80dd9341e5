"""Where executed notebooks are kept, and for how long."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from headrace.extending import Call
from headrace.kinds.scripts.runtime import text_of

# Hidden, so that a runner started in the project neither ships nor redeploys for its copies.
_FOLDER = Path(".notebooks")
_DAY = 86400
_KEPT_DAYS = 60  # as Databricks keeps a run


def output_path(call: Call) -> Path:
    if "output" in call.task.inputs:
        return Path(text_of(call.input("output"), call)).absolute()
    _prune_once_a_day()
    context = call.context
    folder = _FOLDER.absolute() / context.workflow / context.run_id
    return folder / f"{context.task}-{context.attempt}.ipynb"


def _prune_once_a_day() -> None:
    mark = _FOLDER / ".pruned"
    with suppress(OSError):  # there is nothing yet, or another task is pruning
        if not mark.exists() or _days_since_change(mark) >= 1:
            mark.touch()
            for run in _FOLDER.glob("*/*/"):
                if _days_since_change(run) > _KEPT_DAYS:
                    shutil.rmtree(run, ignore_errors=True)


def _days_since_change(path: Path) -> float:
    return (time.time() - path.stat().st_mtime) / _DAY
