"""Finds a kind of task by its name. A kind is a module, imported only where it is needed, with:

execute(call: Call) -> Completion          on a runner
validate(task: Task, root: Path) -> None   optional; at load time, raises DefinitionError
"""

from functools import cache
from typing import Any

from headrace.plugins import load_plugin

# Specs store these names. Any other is an entry point in the group `headrace.kinds`.
BUILT_IN_KINDS = {
    "airflow": "headrace.airflow.kind",
    "condition": "headrace.kinds.condition",
    "container": "headrace.kinds.container",
    "copy": "headrace.kinds.files.copy",
    "databricks": "headrace.databricks.kind",
    "dbt": "headrace.kinds.dbt.task",
    "email": "headrace.kinds.email",
    "empty": "headrace.kinds.empty",
    "file_sensor": "headrace.kinds.files.sensor",
    "http": "headrace.kinds.http.request",
    "http_sensor": "headrace.kinds.http.sensor",
    "jar": "headrace.kinds.scripts.jar",
    "notebook": "headrace.kinds.scripts.notebook",
    "python": "headrace.kinds.python",
    "script": "headrace.kinds.scripts.script",
    "shell": "headrace.kinds.shell",
    "sql": "headrace.kinds.sql.task",
    "sql_sensor": "headrace.kinds.sql.sensor",
    "wheel": "headrace.kinds.scripts.wheel",
}

# In a task's config: the files and folders, relative to the project, that it needs in the bundle.
SHIPS = "ships"


@cache
def find_kind(name: str) -> Any:
    return load_plugin(name, BUILT_IN_KINDS, "headrace.kinds", "kind of task", needs="execute")
