"""Dynamic value references, such as `{{ job.run_id }}`, compiled to bindings."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from headrace.databricks.asset_bundles.variables import workspace_setting
from headrace.kinds.scripts import FILES
from headrace_events.config.databricks import DatabricksSettings
from headrace_model.bindings import Binding, Fact, FactName, Item, Literal, Output, Param, Text
from headrace_model.errors import UsageError, suggest
from headrace_model.times import TIME_PARTS
from headrace_model.values import to_json

Part: TypeAlias = str | Param | Output | Item | Fact

_REFERENCE = re.compile(r"\{\{([^{}]*)\}\}")
_STEP = re.compile(r"`([^`]*)`|([^.`]+)")
_NAMESPACES = re.compile(r"\(?(job|task|tasks|workspace|backfill)\.|input(\.|$)")
_DEPRECATED = {
    "job_id": "job.id",
    "run_id": "task.run_id",
    "parent_run_id": "job.run_id",
    "task_key": "task.name",
    "task_retry_count": "task.retry_count",
    "start_date": "job.start_time.iso_date",
    "start_time": "job.start_time.timestamp_ms",
}
_CAUSES = {
    **dict.fromkeys(("request", "backfill"), "one_time"),
    "cron": "periodic",
    "file": "file_arrival",
    "parent": "run_job_task",
    "run": "job_completion",
}
_STATES = {"skipped": "excluded", "timed_out": "timedout", "cancelled": "canceled"}
_ERROR_CODES = {
    **dict.fromkeys(("success", "skipped", "upstream_failed"), ""),
    "failed": "RunExecutionError",
    "timed_out": "Timedout",
    "cancelled": "Canceled",
}
_EXAMPLES = (
    *("job.id", "job.name", "job.run_id", "job.repair_count", "job.parameters.NAME"),
    *("job.start_time.iso_date", "job.trigger.type", "job.trigger.time.iso_date"),
    *("job.trigger.file_arrival.location", "job.trigger.table_update.updated_tables"),
    *("task.name", "task.run_id", "task.execution_count", "task.notebook_path"),
    *("tasks.KEY.values.NAME", "tasks.KEY.result_state", "tasks.KEY.output.rows"),
)


@dataclass
class JobSymbols:
    """What references may name in one job."""

    settings: DatabricksSettings
    id: str
    name: str
    repository: str | None  # the URL of its git_source
    parameters: list[str] = field(default_factory=list)
    timezone: str = "UTC"
    location: str = ""  # that a file trigger watches
    tables: dict[str, str] = field(default_factory=dict)  # the trigger's name for each
    types: dict[str, str] = field(default_factory=dict)  # by task key, such as "sql_task"
    notebooks: dict[str, str] = field(default_factory=dict)  # by task key
    loops: dict[str, str] = field(default_factory=dict)  # the for-each of each nested task


@dataclass
class References:
    """Compiles those of one task, or of a parameter's default. Raises UsageError."""

    symbols: JobSymbols
    task: str | None = None
    node: str = ""
    loop: str | None = None
    is_upstream: Callable[[str], bool] = lambda _: False
    runs_code: bool = False  # and so can be told where the project's files are

    def compile(self, text: str) -> Literal | Text:
        pieces = _REFERENCE.split(text)
        filled = (self._reference(each) if n % 2 else each for n, each in enumerate(pieces))
        parts = [part for part in filled if part != ""]
        if all(isinstance(part, str) for part in parts):
            return Literal("".join(map(str, parts)))
        return Text(tuple(parts))

    def compile_list(self, text: str) -> Binding:
        if isinstance(compiled := self.compile(text), Text):
            return Text(compiled.parts, is_json=True)
        with suppress(ValueError, RecursionError):
            if isinstance(items := json.loads(compiled.value), list):
                to_json(items, "inputs")
                return Literal(items)
        raise UsageError(f"inputs must be a JSON list or a reference, not {text!r:.60}.")

    def _reference(self, written: str) -> Part:
        name = _DEPRECATED.get(written.strip(), written.strip())
        if name.startswith("secrets/"):
            raise UsageError(
                "A secret cannot be a parameter. Call dbutils.secrets.get in the code."
            )
        if not _NAMESPACES.match(name):
            return "{{" + written + "}}"
        shown = "{{" + f"{name:.200}" + "}}"
        steps = [quoted or plain.strip() for quoted, plain in _STEP.findall(name)]
        if (part := self._part(steps, shown)) is None:
            raise UsageError(f"{shown} cannot be filled in here. {suggest(name[:200], _EXAMPLES)}")
        return part

    def _part(self, steps: list[str], shown: str) -> Part | None:
        match steps:
            case ["job", "trigger", *rest]:
                return self._of_trigger(rest)
            case ["job", *rest]:
                return self._of_job(rest)
            case ["backfill", part]:
                return _time("logical_time", part, zone=self.symbols.timezone)
            case ["workspace", "file_path"] if self.task is None or self.runs_code:
                return FILES
            case ["workspace", "id" | "url" as key]:
                return workspace_setting(self.symbols.settings, key, shown)
            case ["input", *path] if self.loop:
                return Item(self.loop, 0, tuple(path))
            case ["input", *_]:
                raise UsageError(f"{shown} has a value only in the task of a for_each_task.")
            case ["task", "name"]:
                return self.task
            case ["task", "retry_count"] if self.task:
                return Fact("retries", self.node)
            case ["task", name] if self.task:
                return self._of_attempt(self.task, self.node, name)
            case ["tasks", key, *rest] if self.task:
                return self._of_upstream(key, rest, shown)
        return None

    def _of_job(self, steps: list[str]) -> Part | None:
        symbols = self.symbols
        match steps:
            case ["parameters", *path] if path and self.task:
                if (name := ".".join(path)) not in symbols.parameters:
                    hint = suggest(name, symbols.parameters)
                    raise UsageError(f"The job has no parameter {name!r}. {hint}")
                return Param(name)
            case ["start_time", part]:
                return _time("started_at", part)
        simple: Mapping[str, Part] = {
            "id": symbols.id,
            "name": symbols.name,
            "run_id": Fact("id"),
            "repair_count": Fact("repairs"),
        }
        return simple.get(".".join(steps))

    def _of_trigger(self, steps: list[str]) -> Part | None:
        match steps:
            case ["type"]:
                return Fact("cause", wording=_CAUSES)
            case ["time", part]:
                return _time("logical_time", part)
            case ["file_arrival", "location"]:
                return self.symbols.location
            case ["table_update", "updated_tables"]:
                return Fact("tables", wording={v: k for k, v in self.symbols.tables.items()})
            case ["table_update", *table, "version"]:
                return Fact("table_version", table=self._table(table))
            case ["table_update", *table, "commit_timestamp", part]:
                return _time("table_time", part, table=self._table(table))
        return None

    def _table(self, steps: list[str]) -> str:
        tables = self.symbols.tables
        name = next(iter(tables)) if not steps and len(tables) == 1 else ".".join(steps)
        if name not in tables:
            raise UsageError(f"The job's trigger has no table {name!r}. {suggest(name, tables)}")
        return tables[name]

    def _of_attempt(self, key: str, node: str, name: str) -> Part | None:
        parts: Mapping[str, Part] = {
            "run_id": Fact("id", node),
            "execution_count": Fact("attempts", node),
            "notebook_path": self.symbols.notebooks.get(key, ""),
        }
        return parts.get(name)

    def _of_upstream(self, key: str, steps: list[str], shown: str) -> Part | None:
        symbols = self.symbols
        if (node := symbols.loops.get(key, key)) not in symbols.types:
            raise UsageError(f"{shown} names no task. {suggest(key, symbols.types)}")
        if not self.is_upstream(node):
            raise UsageError(f"{shown} needs {node!r} to be upstream. Add it to depends_on.")
        match steps:
            case ["values", *path] if path and symbols.types[node] == "for_each_task":
                return Fact("values_of_items", node, part=".".join(path))
            case ["values", *path] if path:
                return Output(node, ".".join(path))
            case ["output", "rows"] if symbols.types[node] == "sql_task":
                return Output(node)
            case ["output", "first_row", *column] if symbols.types[node] == "sql_task":
                return Output(node, None, (0, *column))
            case ["result_state"]:
                return Fact("state", node, wording=_STATES)
            case ["error_code"]:
                return Fact("state", node, wording=_ERROR_CODES)
            case [name]:
                return self._of_attempt(key, node, name)
        return None


def without_inner_spaces(text: str) -> str:
    """So that splitting a command into words keeps each reference whole."""
    return _REFERENCE.sub(lambda match: "{{" + match[1].strip() + "}}", text)


def _time(name: FactName, part: str, table: str | None = None, zone: str | None = None) -> Fact:
    if part not in TIME_PARTS:
        raise UsageError(f"A time has no part {part!r:.60}. {suggest(part[:60], TIME_PARTS)}")
    return Fact(name, table=table, part=part, zone=zone)
