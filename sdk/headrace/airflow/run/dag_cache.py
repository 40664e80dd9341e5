"""Finds a task's DAG again in a worker.

Airflow imports a DAG's file for each task, and files count on that: they read variables and the
clock. That would cost more than all the rest of a hop, so here it is once for each run,
and again for retries and after a task that has changed what the import made, or may have.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import is_
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from headrace.airflow import internals
from headrace.airflow.load.dag_spec import fingerprint
from headrace.airflow.load.importing import Origins, import_dags
from headrace.airflow.load.task_graph import group_of
from headrace.airflow.load.task_order import Shares, is_reordered, shares_of
from headrace.airflow.run import project_modules as modules
from headrace.execution.call import Call
from headrace.execution.process_state.baseline import BASELINE
from headrace_model.errors import UsageError

_RUNS_KEPT = 32
_IMPORTS_TRIED = 3


class _Import(NamedTuple):
    dag: Any
    modules: dict[str, ModuleType]
    shares: dict[str, Shares]


_kept: dict[tuple[str, str, int], _Import] = {}  # by workflow, run id and attempt; oldest first


@contextmanager
def borrowing(call: Call) -> Iterator[Any]:
    """The DAG, which goes back on the shelf only if the task leaves its import as it was."""
    context, config = call.context, call.task.config
    key = context.workflow, context.run_id, context.attempt
    dag, own, _ = found = _in_deployed_order(call, _kept.pop(key, None))
    BASELINE.apply(config["file"])
    fields = list(vars(dag.task_dict[config["task"]]).values()) if "task" in config else []
    before = modules.contents(own, fields)
    try:
        with modules.only(own, context.code_dir):
            yield dag
    finally:
        after = modules.contents(own, fields)
        is_unchanged = len(before) == len(after) and all(map(is_, before, after))
        if is_unchanged and not modules.may_change_unseen(own, after):
            _kept[key] = found
        if len(_kept) > _RUNS_KEPT:
            del _kept[next(iter(_kept))]


def unshared(task: Any) -> Any:
    """Airflow renders the objects in a field in place, so each mapped instance needs its own."""
    if not (mapped := task if task.is_mapped else group_of(task)):
        return task
    own = copy.copy(task)
    if task.is_mapped:
        own.partial_kwargs = dict(task.partial_kwargs)
    fields = own.partial_kwargs if task.is_mapped else vars(own)
    shared = (task.dag, *task.dag.tasks, internals.expansion_of(mapped))
    for name in fields.keys() & set(task.template_fields):
        with suppress(TypeError, copy.Error):  # such as a client, which holds no templates
            fields[name] = copy.deepcopy(fields[name], {id(each): each for each in shared})
    return own


def _in_deployed_order(call: Call, kept: _Import | None) -> _Import:
    """It tries again, as random arguments can look reordered by chance."""
    config = call.task.config
    for _ in range(_IMPORTS_TRIED):
        found, kept = kept or _import(call, config["file"]), None
        if "shares" not in config or not is_reordered(
            config["shares"], found.shares[config["task"]]
        ):
            return found
    raise UsageError(
        f"Importing {config['file']} on the runner gave {config['task']!r} the callable or "
        "arguments of another task or instance. The loop or list that makes them came "
        "out in another order, as a set's or a folder's can. Put sorted(...) around it."
    )


def _import(call: Call, file: str) -> _Import:
    name, root = call.context.workflow, call.context.code_dir
    origins = Origins(root)
    with BASELINE.loading(file), modules.only({}, root) as own:
        made = import_dags(origins, Path(file), afresh=True)
    dag = next((each for each in made if each.dag_id == name), None)
    if dag is None or fingerprint(dag) != call.task.config["graph"]:
        raise UsageError(
            f"Importing {file} on the runner did not give the graph of {name!r} that was deployed. "
            "It must not depend on the time, the machine, files outside the bundle, or variables "
            "that differ there. Deploy again if one has changed."
        )
    internals.admit(dag)
    shares = shares_of(dag, origins)
    for task in dag.tasks:
        # Sensors that wait for other runs could take every slot from those very runs.
        if type(task).__name__ == "ExternalTaskSensor" and not task.deferrable:
            task.mode = "reschedule"
    return _Import(dag, own, shares)
