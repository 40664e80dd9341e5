"""A test module can be changed or deleted without breaking another."""

import ast

from tests.support.paths import CHECKOUT


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_nothing_imports_a_test_module_or_a_conftest():
    files = [file for top in ("tests", "benchmarks") for file in (CHECKOUT / top).rglob("*.py")]
    imports = [
        f"{file.relative_to(CHECKOUT)}: {name}"
        for file in files
        for name in imported_by(file)
        if name.startswith("tests.") and (".test_" in name or ".conftest" in name)
    ]
    assert not imports, "Move what is shared to tests/support, or to a helper beside its users."
