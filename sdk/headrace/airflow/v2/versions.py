"""The version that a DAG has, and the one of the file or task that is running."""

from collections.abc import Callable
from typing import Any

MARK = "_is_for_airflow_2"  # an attribute of a DAG
in_force: list[Callable[[], int]] = [lambda: 3]  # the innermost last


def is_v2(dag: Any) -> bool:
    return MARK in vars(dag)


def is_v2_in_force() -> bool:
    return in_force[-1]() == 2
