"""What `dbutils.notebook.entry_point` leads to. On Databricks these are Scala's objects."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from headrace.extending import Context
from headrace_model.errors import BadValue

_HINTS = {
    "userName": 'Set it in headrace.toml: [databricks.workspace] user = "..."',
    "workspaceId": 'Set it in headrace.toml: [databricks.workspace] id = "..."',
}


class Option(NamedTuple):
    name: str
    value: str | None

    def get(self) -> str:
        if self.value is None:
            hint = _HINTS.get(self.name, "There is no workspace.")
            raise BadValue(f"The notebook's context has no {self.name} here. {hint}")
        return self.value

    def getOrElse(self, default: Any) -> Any:
        return default if self.value is None else self.value

    def isDefined(self) -> bool:
        return self.value is not None

    def nonEmpty(self) -> bool:
        return self.isDefined()

    def isEmpty(self) -> bool:
        return self.value is None

    def toString(self) -> str:
        return "None" if self.value is None else f"Some({self.value})"


class Tags(dict[str, str]):
    def get(self, name: str) -> Option:  # type: ignore[override]
        return Option("userName" if name == "user" else name, super().get(name))

    def apply(self, name: str) -> str:
        return self.get(name).get()

    def contains(self, name: str) -> bool:
        return name in self


class NotebookContext:
    """It is also each step of `entry_point.getDbutils().notebook().getContext()`."""

    def __init__(self, context: Context, file: Path | None, workspace: Mapping[str, str]) -> None:
        self._path = str(file.with_suffix("")) if file else None
        self._values = {
            "notebookPath": self._path,
            "jobId": context.workflow,
            "jobName": context.workflow,
            "taskKey": context.task,
            **dict.fromkeys(("runId", "currentRunId", "rootRunId", "jobRunId"), context.run_id),
            "multitaskParentRunId": context.run_id,
            **dict.fromkeys(("userName", "user"), workspace.get("user")),
            **dict.fromkeys(("workspaceId", "orgId"), workspace.get("id")),
        }

    def getContext(self) -> "NotebookContext":
        return self

    getDbutils = notebook = getContext

    def tags(self) -> Tags:
        return Tags({name: value for name, value in self._values.items() if value})

    def toJson(self) -> str:
        run, extra = {"id": self._values["runId"]}, {"notebook_path": self._path}
        return json.dumps(
            {"tags": self.tags(), "extraContext": extra, "currentRunId": run, "rootRunId": run}
        )

    def safeToJson(self) -> str:
        return json.dumps({"attributes": {**self.tags(), "notebook_path": self._path}})

    def __getattr__(self, name: str) -> Callable[[], Option]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda: Option(name, self._values.get(name))
