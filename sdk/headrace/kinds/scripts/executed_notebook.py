"""The executed copy of a notebook: its cells, each with its output, and where it is kept."""

import io
import json
import os
import shutil
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

from headrace.extending import Call
from headrace.kinds.scripts.notebook_cells import Notebook
from headrace.kinds.scripts.runtime import text_of
from headrace_events.config.masking import Masker
from headrace_model import limits
from headrace_model.errors import UsageError

_MAX_OUTPUT_BYTES = limits.MIB  # by one cell; the task's log has the rest
_CHEAP_SECONDS = 0.02
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
# Hidden, so that a runner started in the project neither ships nor redeploys for its copies.
_FOLDER = Path(".notebooks")
_DAY = 86400
_KEPT_DAYS = 60  # as Databricks keeps a run


class ExecutedNotebook:
    def __init__(self, notebook: Notebook, file: Path, secrets: Collection[str]) -> None:
        self.file = file
        self._secrets = secrets
        self._metadata = {"kernelspec": _KERNEL} | notebook.metadata
        self._cells: list[dict[str, Any]] = [
            {**cell.stored, "id": f"cell-{number}"} for number, cell in enumerate(notebook.cells, 1)
        ]
        for cell in self._cells:
            if cell["cell_type"] == "code":
                cell.update(outputs=[], execution_count=None)
        self._outputs: list[dict[str, Any]] = []
        self._printed = 0
        self._count = 0
        self._next_save_at = 0.0

    @contextmanager
    def recording(self, index: int) -> Iterator[None]:
        """It is saved before each cell too, as a timeout or a cancel leaves no time to."""
        if time.monotonic() >= self._next_save_at:
            self.save()
        self._count, self._printed, self._outputs = self._count + 1, 0, []
        self._cells[index] |= {"outputs": self._outputs, "execution_count": self._count}
        out, err = self._tee(sys.stdout, "stdout"), self._tee(sys.stderr, "stderr")
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        except Exception as error:
            self.show(
                "error", ename=type(error).__name__, evalue=str(error), traceback=[str(error)]
            )
            raise

    def show(self, output_type: str, **fields: Any) -> None:
        self._outputs.append({"output_type": output_type, **fields})

    def record_output(self, stream: str, data: bytes) -> None:
        if self._printed > _MAX_OUTPUT_BYTES:
            return
        self._printed += len(data)
        if self._printed > _MAX_OUTPUT_BYTES:
            # Whole writes are kept or dropped, as half a secret would escape its mask.
            data = b"\n[The rest is in the task's log.]\n"
        if not self._outputs or self._outputs[-1].get("name") != stream:
            self.show("stream", name=stream, text=bytearray())
        self._outputs[-1]["text"] += data

    def save(self) -> None:
        began = time.thread_time()
        document = {
            "cells": self._cells,
            "metadata": self._metadata,
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        unfinished = self.file.with_name(f".{self.file.name}.{os.getpid()}")
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            masked = _masked(document, Masker(self._secrets))
            unfinished.write_text(json.dumps(masked, indent=1, default=str))
            unfinished.replace(self.file)
        except OSError as error:
            raise UsageError(
                f"The executed notebook cannot be kept at {self.file}: {error.strerror}. "
                "Start the runner in a folder that it may write to."
            ) from None
        # Saving a large notebook before each of its cells would take longer than they do.
        if (cost := time.thread_time() - began) > _CHEAP_SECONDS:
            self._next_save_at = time.monotonic() + 10 * cost

    def _tee(self, stream: TextIO, name: str) -> TextIO:
        copy = _Tee(stream, name, self)
        return io.TextIOWrapper(copy, "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]


class _Tee(io.RawIOBase):
    def __init__(self, stream: TextIO, name: str, executed: ExecutedNotebook) -> None:
        self._stream = stream
        self._name = name
        self._executed = executed

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        self._executed.record_output(self._name, bytes(data))
        self._stream.flush()
        self._stream.buffer.write(data)
        self._stream.buffer.flush()
        return len(data)


def _masked(value: Any, masker: Masker) -> Any:
    match value:
        case dict():
            return {key: _masked(each, masker) for key, each in value.items()}
        case list():
            return [_masked(each, masker) for each in value]
        case bytearray():
            return masker.mask(value.decode(errors="replace"))
    return masker.mask(value) if isinstance(value, str) else value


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
