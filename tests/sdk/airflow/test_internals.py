"""Airflow's internals are used in one module, and in v2/, whose job is to adapt them.

So a new version of Airflow means reading only those.
"""

import ast
import re
from pathlib import Path

import pytest

from headrace.airflow import home

PACKAGE = Path(home.__file__).parent
# Attributes and classes that are spelt like public ones, but that the Task SDK does not export.
UNEXPORTED = re.compile(
    r"partial_kwargs|operator_class|get_closest_mapped_task_group|\w+XComArg|Asset\w*Ref|NOTSET"
    r"|ParamsDict|skipmixin_key"
)
PRIVATE_TEXT = re.compile(r"_\w+|airflow\.(sdk|timetables)\.")
# Python's own names, ours, and a variable that must be set before Airflow is imported.
ALLOWED_TEXT = {"__", "__init__", "__dict__", "__file__", "__future__", "_abc", "_callback"}
ALLOWED_TEXT |= {home.AS_LIBRARY}


def uses_of_internals(source):
    """Imports of all but the Task SDK's public names, and private names in any form."""
    home.isolate()
    from airflow.sdk import __all__ as public

    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom("airflow.sdk", names):
                yield from (each.name for each in names if each.name not in public)
            case ast.ImportFrom(str(module)) if module != "airflow.sdk.exceptions":
                yield from [module] if module.split(".")[0] == "airflow" else []
            case ast.Import(names):
                yield from (each.name for each in names if each.name.split(".")[0] == "airflow")
            case ast.Attribute(owner, name) if name.startswith("_") and not name.endswith("__"):
                yield from [] if ast.unparse(owner) in ("self", "super()", "sys") else [name]
            case ast.Attribute(_, name) | ast.Constant(str(name)) if UNEXPORTED.fullmatch(name):
                yield name
            case ast.Constant(str(text)) if PRIVATE_TEXT.fullmatch(text):
                yield from {text} - ALLOWED_TEXT
            case ast.JoinedStr([ast.Constant("_"), *_]):
                yield ast.unparse(node)


@pytest.mark.parametrize(
    "source",
    [
        "from airflow.sdk import serde",
        "from airflow.sdk.execution_time import comms",
        "import airflow.settings",
        "task._expand_input",
        "task.partial_kwargs",
        "internals.PlainXComArg",
        "getattr(timetable, '_delta')",
        "getattr(timetable, f'_{name}')",
        "kind.__name__ == 'ParamsDict'",
    ],
)
def test_each_way_to_reach_in_is_noticed(source):
    assert [*uses_of_internals(source)]


def test_no_other_module_uses_airflow_s_internals():
    found = {
        file.relative_to(PACKAGE).as_posix(): [*uses_of_internals(file.read_text())]
        for file in PACKAGE.rglob("*.py")
        if file.parent.name != "v2"
    }
    assert {"serde", "airflow.sdk.execution_time", "_expand_input"} <= {*found.pop("internals.py")}
    assert {name: uses for name, uses in found.items() if uses} == {}
