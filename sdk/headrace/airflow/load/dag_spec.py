"""A DAG as a workflow's spec."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow.sdk import XComArg

from headrace.airflow import internals, partitions
from headrace.airflow.load import unsupported
from headrace.airflow.load.deadlines import deadlines_of
from headrace.airflow.load.importing import SourceLocations
from headrace.airflow.load.parameters import parameter_of
from headrace.airflow.load.task_graph import GraphBuilder, leaves_of, lists_of, name_of
from headrace.airflow.load.task_order import order_digests
from headrace.airflow.load.task_policy import POOLS_FILE, PolicyBuilder
from headrace.airflow.secret_detection import strings_in
from headrace.airflow.spec_names import CONF, DAGS_FOLDER, PRELOAD, VERSION
from headrace.airflow.times import plain_duration
from headrace.airflow.timetables import trigger_of
from headrace.airflow.v2.versions import is_v2
from headrace.execution.kind_registry import SHIPS
from headrace_model.names import derive_id, require_name
from headrace_model.params import Parameter, ParamType
from headrace_model.spec import SPEC_FORMAT, CallbackEvent, Node, Scope, Task, Workflow
from headrace_model.triggers import Trigger

_CALLBACKS = ("execute", "success", "failure", "retry", "skipped")


def reports_failure(task: Any) -> bool:
    return bool(task.on_failure_callback or (task.email and task.email_on_failure))


def fingerprint(dag: Any) -> str:
    """A digest of its graph, to check that a runner's import gives the deployed one."""

    def sizes(mapped: Any) -> list[int]:
        return [len(each) for each in lists_of(mapped) if not isinstance(each, XComArg)]

    def describe(task: Any) -> object:
        mapped = task if task.is_mapped else internals.group_of(task)
        return task.task_id, sorted(task.upstream_task_ids), sizes(mapped) if mapped else None

    return derive_id(*sorted(map(str, map(describe, dag.tasks))))


class SpecBuilder:
    def __init__(self, dag: Any, locations: SourceLocations) -> None:
        self._dag = dag
        self._locations = locations
        # Before Airflow puts each file's text in place of its name.
        self._templates = {task.task_id: self._template_files(task) for task in dag.tasks}
        internals.prepare_dag(dag)
        self._policies = PolicyBuilder(dag, locations.folder_with(POOLS_FILE))
        self._digests = order_digests(dag, locations, to_store=True)
        self._config = {"file": dag.relative_fileloc, "graph": fingerprint(dag)}
        if locations.dags_folder:
            self._config[DAGS_FOLDER] = locations.dags_folder
        if is_v2(dag):
            self._config[VERSION] = 2

    def workflow(self) -> Workflow:
        dag = self._dag
        unsupported.check_dag(dag)
        trigger, root = trigger_of(dag), GraphBuilder(dag, self._node).root()
        events: tuple[CallbackEvent, ...] = ("on_success", "on_failure")
        callbacks = {
            event: self._task(role=event)
            for event in events
            if dag.tasks and getattr(dag, f"{event}_callback")
        }
        if dag.deadline:
            callbacks["on_deadline"] = self._task(role="on_deadline")
        merges = trigger.on and trigger.catchup != "all" and not partitions.is_partitioned(dag)
        return Workflow(
            name=require_name("workflow", dag.dag_id),
            root=root,
            format=SPEC_FORMAT,
            params=(*_parameters(dag), Parameter(CONF, ParamType("dict"), {}, True)),
            trigger=trigger,
            result_rule="leaves",
            leaves=leaves_of(dag),
            max_concurrent_runs=dag.max_active_runs,
            # At the limit Airflow merges new events into one more run, unless it catches up.
            overlap="coalesce" if merges else "queue",
            queues_manual_runs=True,
            timeout=plain_duration(dag.dagrun_timeout) if dag.dagrun_timeout else None,
            deadlines=deadlines_of(dag),
            callbacks=callbacks,
            tags=tuple(sorted(dag.tags)),
            description=dag.description,
            where=self._locations.where(dag),
        )

    def watcher(self, asset: str, trigger: Trigger) -> Workflow:
        """It reads the topics of an asset's watchers, for every DAG that follows the asset."""
        name, where = re.sub(r"[^\w.-]+", "_", asset), self._locations.where(self._dag)
        task = self._task(role="watcher", dag=self._dag.dag_id, asset=asset)
        return Workflow(
            name=require_name("workflow", f"watch_{name}"),
            root=Scope((Node("apply_function", task, where=where),)),
            format=SPEC_FORMAT,
            trigger=trigger,
            description=f"Runs the watchers of the asset {asset}.",
            where=where,
        )

    def _node(self, task: Any) -> Node:
        unsupported.check_task(task)
        body = self._task(role="task", task=task.task_id, operator=task.operator_name)
        if files := self._templates[task.task_id]:
            body.config[SHIPS] = files
        if digests := self._digests[task.task_id]:
            body.config["shares"] = digests
        has_effects = task.outlets or any(getattr(task, f"on_{e}_callback") for e in _CALLBACKS)
        if task.inherits_from_empty_operator and not has_effects:  # Airflow does not run it either
            body = Task("empty", preload=PRELOAD)
        callbacks: dict[CallbackEvent, Task] = {}
        if reports_failure(task):
            callbacks["on_failure"] = self._task(role="on_lost", task=task.task_id)
        where = self._locations.where(task)
        return Node(
            name_of(task), body, policy=self._policies.of(task), callbacks=callbacks, where=where
        )

    def _task(self, **config: Any) -> Task:
        return Task("airflow", self._config | config, queries_planner=True, preload=PRELOAD)

    def _template_files(self, task: Any) -> list[str]:
        """The project's files that its template fields name."""
        values = [internals.fields_of(task).get(name) for name in task.template_fields]
        values += [internals.expansion_of(task)] if task.is_mapped else []
        names = [text for text in strings_in(values) if text.endswith(tuple(task.template_ext))]
        files = set()
        for folder in (self._dag.folder, *(self._dag.template_searchpath or ())):
            for name in names:
                with suppress(OSError, ValueError):  # a command may end like a file's name
                    if (file := Path(folder, name.lstrip("/")).resolve()).is_file():
                        files.add(file.relative_to(self._locations.root).as_posix())
        return sorted(files)


def _parameters(dag: Any) -> Iterator[Parameter]:
    """Airflow checks the values against their whole schemas again, in each task."""
    for name in dag.params:
        param = dag.params.get_param(name)
        yield parameter_of(name, param.value, param.schema)
