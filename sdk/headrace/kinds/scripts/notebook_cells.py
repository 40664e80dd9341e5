"""Reads a notebook, in Jupyter's format or Databricks' source format, into cells."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from headrace_model.errors import DefinitionError, UsageError

SUFFIXES = (".py", ".ipynb", ".sql", ".scala", ".r")
Language = Literal["python", "ipython", "sql", "sh", "run", "pip", "text"]

_HEADER = re.compile(r"\s*(#|--|//) Databricks notebook source")
_LANGUAGES: dict[str, Language] = {
    **dict.fromkeys(("md", "md-sandbox", "skip"), "text"),
    **dict.fromkeys(("pip", "restart_python"), "pip"),
    "python": "python",
    "py": "python",
    "sql": "sql",
    "sh": "sh",
    "run": "run",
}
_REFUSED = ("scala", "r", "fs", "conda", "tensorboard")
_MAGIC = re.compile(r"\s*%([\w-]+)[ \t]*")
_IPYTHON_LINE = re.compile(r"^\s*(\w+ *= *)?(%+\w|!)", re.MULTILINE)


class Cell(NamedTuple):
    language: Language
    code: str  # without the `%sql` or the like
    where: str
    line: int  # on which `code` starts in a source notebook, else 1
    stored: dict[str, Any]  # as Jupyter's format holds it


class Notebook(NamedTuple):
    cells: list[Cell]
    metadata: dict[str, Any]


def find_notebook(path: Path) -> Path | None:
    """Databricks names a notebook without its suffix."""
    choices = (path, *(Path(f"{path}{suffix}") for suffix in SUFFIXES))
    return next(filter(os.path.isfile, choices), None)


def is_source_notebook(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as opened:
        return bool(_HEADER.match(opened.read(100)))


def read_notebook(file: Path, root: Path) -> Notebook:
    """Raises DefinitionError, also for a cell that cannot run here."""
    name = os.path.relpath(file, root)
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (UnicodeDecodeError, OSError):
        raise DefinitionError("It cannot be read as UTF-8 text.", name) from None
    if file.suffix.lower() != ".ipynb":
        return Notebook(list(_source_cells(text, file.suffix.lower()[1:], name)), {})
    try:
        return _jupyter_notebook(json.loads(text), name)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"It is not a notebook in Jupyter's format 4 ({type(error).__name__}: {error})."
        raise DefinitionError(problem, name) from None


def _jupyter_notebook(document: Any, name: str) -> Notebook:
    metadata = document.get("metadata", {})
    described = metadata.get("application/vnd.databricks.v1+notebook") or metadata.get("kernelspec")
    default, cells = (described or {}).get("language", "python").lower(), []
    for number, stored in enumerate(document["cells"], 1):
        source, where = "".join(stored["source"]), f"{name}, cell {number}"
        is_code = stored["cell_type"] == "code"
        language, code = _classify(source, default, where) if is_code else ("text", source)
        cells.append(Cell(language, code, where, 1, stored))
    return Notebook(cells, metadata)


def _source_cells(text: str, default: str, name: str) -> Iterator[Cell]:
    comment = header[1] if (header := _HEADER.match(text)) else "--" if default == "sql" else "#"
    marks = rf"^{comment} (Databricks notebook source|DBTITLE \d.*|MAGIC ?)"
    line = 1
    for piece in re.split(rf"^{comment} COMMAND -+[ \t]*$", text, flags=re.MULTILINE):
        bare = re.sub(marks, "", piece, flags=re.MULTILINE)
        source = bare.lstrip("\n")
        first = line + len(bare) - len(source)
        line += piece.count("\n")
        if source.strip():
            language, code = _classify(source, default or "python", where := f"{name}:{first}")
            stored = {"cell_type": "code", "metadata": {}, "source": source.strip()}
            if language == "text":
                stored |= {"cell_type": "markdown", "source": code.strip()}
            yield Cell(language, code, where, first, stored)


def _classify(source: str, default: str, where: str) -> tuple[Language, str]:
    magic = _MAGIC.match(source)
    name = magic[1].lower() if magic else default
    if name in _REFUSED or (not magic and name not in _LANGUAGES):
        raise DefinitionError(
            f"A %{name} cell cannot run here. Cells can be Python, %sql, %sh, %run, %pip or %md.",
            where,
        )
    language = _LANGUAGES.get(name, "ipython")
    code = source[magic.end() :] if magic and language not in ("pip", "ipython") else source
    if language == "sql" and (spliced := re.search(r"\$\{\w+\}", code)):
        name = spliced[0][2:-1]
        problem = f"{spliced[0]} would splice text into SQL. Write :{name}, or IDENTIFIER(:{name})."
        raise DefinitionError(problem, where)
    if language == "python" and _IPYTHON_LINE.search(code) and not _is_python(code):
        return "ipython", code
    return language, code


def _is_python(code: str) -> bool:
    try:
        compile(code, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return False
    return True


def run_arguments(cell: Cell) -> tuple[str, dict[str, str]]:
    """The notebook that a `%run` cell names, and the widgets that it sets."""
    try:
        path, *rest = shlex.split(cell.code, comments=True)
        if all(word.startswith("$") for word in rest):
            return path, dict(word[1:].split("=", 1) for word in rest)
    except ValueError:
        pass
    problem = 'A %run cell holds one path, and then only values such as $name="text".'
    raise DefinitionError(problem, cell.where)


def resolve_beside(written: str, caller: Path) -> Path:
    if not (found := find_notebook(Path(os.path.normpath(caller.parent / written)))):
        raise UsageError(f"There is no notebook {written!r} to run.")
    return found


def notebooks_run_by(
    first: Path, root: Path, locate: Callable[[str, Path], Path] = resolve_beside
) -> Iterator[tuple[Path, str, Path]]:
    """Each `%run` that a notebook leads to: the caller, the path as written, and what that is."""
    for caller in (reached := [first]):
        for cell in read_notebook(caller, root).cells:
            if cell.language == "run":
                written, _ = run_arguments(cell)
                try:
                    called = locate(written, caller)
                except UsageError as error:
                    raise DefinitionError(str(error), cell.where) from None
                yield caller, written, called
                if called not in reached:
                    reached.append(called)
