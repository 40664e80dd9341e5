"""Keeps Airflow, however it comes to be imported, from the user's ~/airflow and its database."""

import os
import sys
from pathlib import Path

# The module that workers for operators are forked with.
PRELOAD = "headrace.airflow.preload"


def settle() -> None:
    """An AIRFLOW_HOME that the user has set is read, for its configuration and plug-ins."""
    if "AIRFLOW_HOME" not in os.environ:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headrace")
        cache = Path(os.environ.get("HEADRACE_CACHE_DIR") or usual).expanduser().absolute()
        os.environ["AIRFLOW_HOME"] = str(cache / "airflow")
    os.environ.setdefault("AIRFLOW__CORE__LOAD_EXAMPLES", "false")  # they bring listeners
    # Otherwise importing it sets up its own logging, tracing and database engine.
    os.environ["_AIRFLOW__AS_LIBRARY"] = "1"


class _OnImport:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "airflow":
            settle()


def settle_on_import() -> None:
    """For user code that may import Airflow from anywhere. Other code sees no change."""
    if _OnImport not in sys.meta_path:
        sys.meta_path.insert(0, _OnImport)
