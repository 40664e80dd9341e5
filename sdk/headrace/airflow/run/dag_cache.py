"""Imports a task's DAG in a worker, and caches it.

Airflow imports a DAG's file for each task, and files count on that: they read variables and the
clock. That would cost more than all the rest of a short task, so here it is imported once for
each run, again for a retry, and again after a task that may have changed what the import made.
"""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from operator import is_
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from headrace.airflow import cosmos_cache, internals
from headrace.airflow.load import dag_factory
from headrace.airflow.load.dag_spec import fingerprint
from headrace.airflow.load.importing import SourceLocations, import_dags, using_project_folders
from headrace.airflow.load.task_order import OrderDigests, is_reordered, order_digests
from headrace.airflow.run import project_modules
from headrace.airflow.spec_names import DAGS_FOLDER
from headrace.execution.call import Call
from headrace.execution.process_state.baseline import BASELINE
from headrace_model.bounded_cache import BoundedCache
from headrace_model.errors import UsageError

_IMPORTS_TRIED = 3


class _Import(NamedTuple):
    dag: Any
    modules: dict[str, ModuleType]
    digests: dict[str, OrderDigests]


# By folder, workflow, run id and attempt. In tests, runs of different projects can share an id.
_cache = BoundedCache[tuple[Path, str, str, int], _Import](32)


@contextmanager
def dag_for(call: Call) -> Iterator[Any]:
    """The DAG, which is cached again only if the task leaves its modules unchanged."""
    context, config = call.context, call.task.config
    key = context.code_dir, context.workflow, context.run_id, context.attempt
    dag, own, _ = found = _in_deployed_order(call, _cache.take(key))
    BASELINE.apply(config["file"])
    fields = list(vars(dag.task_dict[config["task"]]).values()) if "task" in config else []
    before = project_modules.reachable(own, fields)
    try:
        with project_modules.isolated(own, context.code_dir), _folders_of(call):
            yield dag
    finally:
        after = project_modules.reachable(own, fields)
        is_unchanged = len(before) == len(after) and all(map(is_, before, after))
        if is_unchanged and not project_modules.has_opaque_object(own, after):
            _cache.put(key, found)


def private_copy(task: Any) -> Any:
    """Airflow renders the objects in a field in place, so each mapped instance needs its own."""
    if not (mapped := task if task.is_mapped else internals.group_of(task)):
        return task
    fields = internals.fields_of(own := internals.copy_of(task))
    shared = (task.dag, *task.dag.tasks, internals.expansion_of(mapped))
    for name in fields.keys() & set(task.template_fields):
        with suppress(TypeError, copy.Error):  # such as a client, which holds no templates
            fields[name] = copy.deepcopy(fields[name], {id(each): each for each in shared})
    return own


def _folders_of(call: Call) -> AbstractContextManager[None]:
    return using_project_folders(call.context.code_dir, call.task.config.get(DAGS_FOLDER, ""))


def _in_deployed_order(call: Call, cached: _Import | None) -> _Import:
    """Tries several imports, as random arguments can look reordered by chance."""
    config, deployed = call.task.config, call.task.config.get("shares")
    for _ in range(_IMPORTS_TRIED):
        found, cached = cached or _import(call, config["file"]), None
        if not deployed or not is_reordered(deployed, found.digests[config["task"]]):
            return found
    raise UsageError(
        f"Importing {config['file']} on the runner gave {config['task']!r} the callable or "
        "arguments of another task or instance. The loop or list that makes them came "
        "out in another order, as a set's or a folder's can. Put sorted(...) around it."
    )


def _import(call: Call, file: str) -> _Import:
    name, root = call.task.config.get("dag", call.context.workflow), call.context.code_dir
    locations = SourceLocations(root, call.task.config.get(DAGS_FOLDER, ""))
    with cosmos_cache.serving(name, graph := call.task.config["graph"]):
        with (
            BASELINE.loading(file),
            project_modules.isolated({}, root) as own,
            _folders_of(call),
            dag_factory.collecting_failures(),  # the deploy has reported them
        ):
            made = import_dags(locations, Path(file), afresh=True)
        dag = next((each for each in made if each.dag_id == name), None)
        if dag is None or fingerprint(dag) != graph:
            raise UsageError(
                f"Importing {file} on the runner did not give the graph of {name!r} that was "
                "deployed. It must not depend on the time, the machine, files outside the bundle, "
                "or variables that differ there. Deploy again if one has changed."
            )
    internals.prepare_dag(dag)
    digests = order_digests(dag, locations)
    for task in dag.tasks:
        # Sensors that wait for other runs could take every slot from those very runs.
        if type(task).__name__ == "ExternalTaskSensor" and not task.deferrable:
            task.mode = "reschedule"
    return _Import(dag, own, digests)
