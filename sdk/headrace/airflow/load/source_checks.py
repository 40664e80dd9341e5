"""Finds calls in a project's source that would otherwise fail only when a task makes them."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from headrace.airflow.errors import NO_DATABASE, NO_FORMS
from headrace.airflow.load.airflow_2 import removed_key_message
from headrace.airflow.v2.detection import passed_names
from headrace.execution.importing import imported_names
from headrace_model.errors import DefinitionError

_DATABASE_NAMES = re.compile(
    r"airflow\.(utils\.(session|db)\.(create|provide)_session|settings\.(Session|engine)"
    r"|models\.(\w+\.)?(DagRun\.find|DagModel\.\w+|TaskInstance\.get_\w+))"
)


def problems_in(root: Path, file: Path, *, is_v2: bool) -> Iterator[DefinitionError]:
    source = (root / file).read_bytes()
    if b"airflow" not in source:
        return
    tree = ast.parse(source)
    nodes, imported = list(ast.walk(tree)), dict(imported_names(tree))
    has_date = is_v2 or "execution_date" in passed_names(tree)
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            first, dot, rest = (written := ast.unparse(node)).partition(".")
            name, where = f"{imported.get(first, first)}{dot}{rest}", f"{file}:{node.lineno}"
            if _DATABASE_NAMES.fullmatch(name):
                yield DefinitionError(f"{written} cannot work. {NO_DATABASE}", where)
            elif name.startswith("airflow.") and name.endswith(".request_input"):
                yield DefinitionError(NO_FORMS, where)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            is_context = ast.unparse(node.value) in ("context", "kwargs", "get_current_context()")
            if is_context and node.slice.value == "execution_date" and not has_date:
                message = removed_key_message("execution_date")
                yield DefinitionError(message, f"{file}:{node.lineno}")
