"""Points dag-factory at the project's folder, and reports the YAML that it would pass over."""

import inspect
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_FOLDER_PARAMETERS = ("dags_folder", "defaults_config_path", "default_args_config_path")
_FAILURE = "Failed to load dag from %s"
_DEFINES_TASKS = re.compile(rb"""\b(operator|decorator)["']?\s*:""")


def use_dags_folder(folder: Path) -> None:
    """It reads Airflow's setting once, into default arguments, and may be imported as a plug-in."""
    if function := getattr(sys.modules.get("dagfactory"), "load_yaml_dags", None):
        parameters = inspect.signature(function).parameters.values()
        function.__defaults__ = tuple(
            str(folder) if each.name in _FOLDER_PARAMETERS else each.default
            for each in parameters
            if each.default is not each.empty
        )


@contextmanager
def collecting_failures() -> Iterator[dict[Path, BaseException]]:
    """It tries every YAML file of a folder, and only logs those that fail. These define DAGs."""
    failures: dict[Path, BaseException] = {}

    def collect(record: logging.LogRecord) -> bool:
        if record.msg != _FAILURE or not record.exc_info or not isinstance(record.args, tuple):
            return True
        file, error = Path(str(record.args[0])).absolute(), record.exc_info[1]
        if error and _DEFINES_TASKS.search(file.read_bytes().replace(b"\0", b"")):
            failures[file] = error.__cause__ or error
        return False

    logging.root.addFilter(collect)
    try:
        yield failures
    finally:
        logging.root.removeFilter(collect)
