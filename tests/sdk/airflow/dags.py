"""Writes DAG files, and reads their tasks' states."""

import textwrap

PRELUDE = (
    "from datetime import *; import os, time; from airflow.sdk import DAG, Asset, AssetAlias, "
    "BaseOperator, Param, Variable, chain, setup, task, task_group, teardown; "
    "from airflow.sdk.exceptions import *; "
    "from airflow.providers.standard.operators.bash import BashOperator; "
    "from airflow.providers.standard.operators.empty import EmptyOperator; "
    "START = datetime(2026, 1, 1, tzinfo=UTC)\n"
)


def dag_file(source):
    """The imports are line 1, so the source starts on line 2."""
    return PRELUDE + textwrap.dedent(source).lstrip("\n")


def instances(tasks):
    """Each instance's state, with a map's items in place of the map if it has any."""
    found = {}
    for name, task in tasks.items():
        found |= instances(task.items) if task.items else {name: task.state.value}
    return found
