"""What the loading subprocess is asked, and what it answers."""

from typing import Any

from msgspec import Struct

from headrace_model.spec import Workflow


class Request(Struct, frozen=True):
    root: str
    files: tuple[str, ...]
    is_one_file: bool  # it was named, so it is loaded whatever it imports
    watched: tuple[str, ...]
    report_file: str
    variables: dict[str, Any] = {}  # for DAG files, which may read them as they are imported


class Report(Struct):
    workflows: list[Workflow] = []
    errors: list[str] = []
    warnings: list[str] = []
    loading: str | None = None  # the file being imported, in case that kills the process
