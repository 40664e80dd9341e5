"""Ruff finds the use of another object's private parts, but not a subclass's use of its own."""

import ast
from pathlib import Path

import headrace_events

PACKAGE = Path(headrace_events.__file__).parent


def files_that_import(*names):
    def imported(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (each.name for each in node.names)

    return [file.name for file in PACKAGE.rglob("*.py") if set(names) & set(imported(file))]


def test_only_one_file_can_subclass_aiokafkas_clients():
    clients = ("aiokafka", "AIOKafkaConsumer", "AIOKafkaProducer", "AIOKafkaAdminClient")
    assert files_that_import(*clients) == ["aiokafka_internals.py"]


def test_only_one_file_can_subclass_aiosqlites_connection():
    assert files_that_import("aiosqlite", "Connection") == ["aiosqlite_internals.py"]
