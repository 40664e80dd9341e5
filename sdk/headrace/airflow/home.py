"""Keeps Airflow away from the user's ~/airflow and its database, whoever imports it."""

import os
import sys

AS_LIBRARY, LOG_FOLDER = "_AIRFLOW__AS_LIBRARY", "AIRFLOW__LOGGING__BASE_LOG_FOLDER"


def isolate() -> None:
    """If the user has set AIRFLOW_HOME, its configuration and plug-ins are still read."""
    os.environ.setdefault("AIRFLOW_HOME", cache_folder())
    os.environ.setdefault(LOG_FOLDER, f"{cache_folder()}/logs")
    os.environ.setdefault("AIRFLOW__CORE__LOAD_EXAMPLES", "false")  # they bring listeners
    # Otherwise importing it sets up its own logging, tracing and database engine.
    os.environ[AS_LIBRARY] = "1"


def given_home() -> str | None:
    """AIRFLOW_HOME, if the user has set it."""
    return home if (home := os.environ.get("AIRFLOW_HOME")) != cache_folder() else None


def cache_folder() -> str:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headrace")
    cache = os.path.abspath(os.path.expanduser(os.environ.get("HEADRACE_CACHE_DIR") or usual))
    return f"{cache}/airflow"


class _OnImport:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "airflow":
            isolate()


def isolate_on_import() -> None:
    """For user code that may import Airflow from anywhere. Other code sees no change."""
    if _OnImport not in sys.meta_path:
        sys.meta_path.insert(0, _OnImport)
