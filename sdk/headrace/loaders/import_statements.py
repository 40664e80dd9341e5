"""What a project's file imports, as its source shows. Only for the subprocess that loads it."""

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from headrace.execution.importing import imported_names


def imports_headrace(file: Path) -> bool:
    """Raises SyntaxError for a broken file that might."""
    source = file.read_bytes()
    if b"headrace" not in source.replace(b"\0", b""):  # so that UTF-16 is reported
        return False
    if b"\0" in source:
        raise SyntaxError("The file is not UTF-8 text. Save it as UTF-8", (str(file), 1, 1, ""))
    return "headrace" in _top_names(_statements_in(file))


def absolute_imports(file: Path) -> set[str]:
    """The first part of each name."""
    return _top_names(each for each in _statements_in(file) if not getattr(each, "level", 0))


@cache
def _statements_in(file: Path) -> list[ast.stmt]:
    nodes = ast.walk(ast.parse(file.read_bytes(), file))
    return [each for each in nodes if isinstance(each, ast.Import | ast.ImportFrom)]


def _top_names(statements: Iterable[ast.stmt]) -> set[str]:
    return {dotted.partition(".")[0] for each in statements for _, dotted in imported_names(each)}
