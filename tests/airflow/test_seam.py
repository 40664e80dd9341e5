"""Airflow's internals are used in one module, so that a new version means reading only that."""

import ast
from pathlib import Path

from headrace.airflow import home

PACKAGE = Path(home.__file__).parent


def uses_of_internals(source):
    """Imports of all but the Task SDK's public names, and others' private attributes."""
    home.settle()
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


def test_only_the_seam_uses_airflow_s_internals():
    found = {file.name: [*uses_of_internals(file.read_text())] for file in PACKAGE.glob("*.py")}
    assert {"serde", "airflow.sdk.execution_time", "_expand_input"} <= {*found.pop("seam.py")}
    assert {name: uses for name, uses in found.items() if uses} == {}
