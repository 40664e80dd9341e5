"""Tells a project's tests from its workflows, which may have names like those of tests."""

import re
from collections.abc import Sequence
from pathlib import Path

from headrace.airflow.load.dag_files import DEFINES_DAG

DEFINES_WORKFLOW = re.compile(rb"^@(\w+\.)?workflow\b", re.MULTILINE)
_FOLDERS = ("tests", "test")
_TESTS = re.compile(
    rb"^((async )?def test|class Test|(import|from) (pytest|unittest)\b)", re.MULTILINE
)


def without_tests(root: Path, files: Sequence[Path]) -> list[Path]:
    tests = {file for file in files if _is_test(root / file)}
    folders = {each for file in tests for each in file.parents if each.name in _FOLDERS}
    return [
        file
        for file in files
        if folders.isdisjoint(file.parents)
        if file not in tests or _defines_workflow((root / file).read_bytes())
    ]


def _is_test(file: Path) -> bool:
    is_named_so = file.stem.startswith("test_") or file.stem.endswith("_test")
    return file.stem == "conftest" or (is_named_so and bool(_TESTS.search(file.read_bytes())))


def _defines_workflow(source: bytes) -> bool:
    return bool(DEFINES_WORKFLOW.search(source) or DEFINES_DAG.search(source))
