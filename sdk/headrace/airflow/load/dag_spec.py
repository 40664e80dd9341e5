"""A DAG as a workflow's spec."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow.sdk import XComArg
from airflow.sdk.exceptions import AirflowException
from msgspec import UNSET

from headrace.airflow import internals
from headrace.airflow.home import PRELOAD
from headrace.airflow.load import unsupported
from headrace.airflow.load.importing import Origins
from headrace.airflow.load.task_graph import Shape, class_of, group_of, leaves_of, lists_of, name_of
from headrace.airflow.load.task_order import shares_of
from headrace.airflow.load.task_policy import Policies
from headrace.airflow.load.unsupported import Refused
from headrace.airflow.times import plain_duration
from headrace.airflow.timetables import trigger_of
from headrace.execution.kind_registry import SHIPS
from headrace_model.errors import DefinitionError
from headrace_model.names import derive_id, require_name
from headrace_model.params import Kind, Parameter, ParamType
from headrace_model.spec import SPEC_FORMAT, CallbackEvent, Node, Task, Workflow

CONF = "dag_run_conf"  # not `conf`, which may be one of its own keys
_KINDS: dict[str, Kind] = {
    "string": "str",
    "integer": "int",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
}
_CALLBACKS = ("execute", "success", "failure", "retry", "skipped")


def tells_of_failure(task: Any) -> bool:
    return bool(task.on_failure_callback or (task.email and task.email_on_failure))


def fingerprint(dag: Any) -> str:
    """Of its graph, to tell whether a runner's import made the one that was deployed."""

    def sizes(mapped: Any) -> list[int]:
        return [len(each) for each in lists_of(mapped) if not isinstance(each, XComArg)]

    def describe(task: Any) -> object:
        mapped = task if task.is_mapped else group_of(task)
        return task.task_id, sorted(task.upstream_task_ids), sizes(mapped) if mapped else None

    return derive_id(*sorted(map(str, map(describe, dag.tasks))))


def spec_of(dag: Any, origins: Origins) -> Workflow:
    try:
        return _Translation(dag, origins).workflow()
    except Refused as refusal:
        raise DefinitionError(str(refusal), origins.where(refusal.subject)) from None
    except (AirflowException, ValueError) as error:  # Airflow's own checks
        raise DefinitionError(f"{type(error).__name__}: {error}", origins.where(dag)) from None


class _Translation:
    def __init__(self, dag: Any, origins: Origins) -> None:
        self._dag = dag
        self._origins = origins
        # Before Airflow puts each file's text in place of its name.
        self._templates = {task.task_id: self._template_files(task) for task in dag.tasks}
        internals.admit(dag)
        self._policies = Policies(dag, origins.root)
        self._shares = shares_of(dag, origins, to_store=True)
        self._config = {"file": dag.relative_fileloc, "graph": fingerprint(dag)}

    def workflow(self) -> Workflow:
        dag = self._dag
        unsupported.check_dag(dag)
        trigger, root = trigger_of(dag), Shape(dag, self._node).root()
        events: tuple[CallbackEvent, ...] = ("on_success", "on_failure")
        return Workflow(
            name=require_name("workflow", dag.dag_id),
            root=root,
            format=SPEC_FORMAT,
            params=(*_parameters(dag), Parameter(CONF, ParamType("dict"), {}, True)),
            trigger=trigger,
            result_rule="leaves",
            leaves=leaves_of(dag),
            max_concurrent_runs=dag.max_active_runs,
            # At the limit Airflow gathers what comes into one more run, unless it catches up.
            overlap="coalesce" if trigger.on and trigger.catchup != "all" else "queue",
            queues_manual_runs=True,
            timeout=plain_duration(dag.dagrun_timeout) if dag.dagrun_timeout else None,
            callbacks={
                event: self._task(role=event)
                for event in events
                if dag.tasks and getattr(dag, f"{event}_callback")
            },
            tags=tuple(sorted(dag.tags)),
            description=dag.description,
            where=self._origins.where(dag),
        )

    def _node(self, task: Any) -> Node:
        unsupported.check_task(task, class_of(task))
        body = self._task(role="task", task=task.task_id, operator=task.operator_name)
        if files := self._templates[task.task_id]:
            body.config[SHIPS] = files
        if shares := self._shares[task.task_id]:
            body.config["shares"] = shares
        has_more = task.outlets or any(getattr(task, f"on_{e}_callback") for e in _CALLBACKS)
        if task.inherits_from_empty_operator and not has_more:  # Airflow does not run it either
            body = Task("empty", preload=PRELOAD)
        callbacks: dict[CallbackEvent, Task] = {}
        if tells_of_failure(task):
            callbacks["on_failure"] = self._task(role="on_lost", task=task.task_id)
        where = self._origins.where(task)
        return Node(
            name_of(task), body, policy=self._policies.of(task), callbacks=callbacks, where=where
        )

    def _task(self, **config: Any) -> Task:
        return Task("airflow", self._config | config, queries_planner=True, preload=PRELOAD)

    def _template_files(self, task: Any) -> list[str]:
        """Those of the project that its fields name."""
        given = task.partial_kwargs if task.is_mapped else vars(task)
        values = [given.get(name) for name in task.template_fields]
        values += [internals.expansion_of(task)] if task.is_mapped else []
        names = [
            text for text in unsupported.texts(values) if text.endswith(tuple(task.template_ext))
        ]
        files = set()
        for folder in (self._dag.folder, *(self._dag.template_searchpath or ())):
            for name in names:
                with suppress(OSError, ValueError):  # a command may end like a file's name
                    if (file := Path(folder, name.lstrip("/")).resolve()).is_file():
                        files.add(file.relative_to(self._origins.root).as_posix())
        return sorted(files)


def _parameters(dag: Any) -> Iterator[Parameter]:
    """Airflow checks the values against their whole schemas again, in each task."""
    for name in dag.params:
        param = dag.params.get_param(name)
        default = UNSET if param.value is internals.NOTSET else json.loads(json.dumps(param.value))
        types = param.schema.get("type") or []
        types = {types} if isinstance(types, str) else set(types)
        named = types - {"null"}
        kind = _KINDS.get(named.pop(), "json") if len(named) == 1 else "json"
        if not types and isinstance(default, str):
            kind = "any"
        if default is None and types and "null" not in types:
            default = UNSET
        yield Parameter(name, ParamType(kind, optional="null" in types), default)
