"""Finds a task's DAG again in a worker.

Airflow imports a DAG's file for each task, and files count on that: they read variables and the
clock. That would cost more than all the rest of a hop, so here it is once for each run,
and again for retries.
"""

import copy
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

from headrace.airflow import seam
from headrace.airflow.dags import fingerprint
from headrace.airflow.files import Origins, import_dags
from headrace.airflow.graphs import group_of
from headrace.kinds.call import Call
from headrace.loaders.python import IMPORTS
from headrace_model.errors import UsageError

_RUNS_KEPT = 32
_dags: OrderedDict[tuple[str, str, int], Any] = OrderedDict()  # by workflow, run id and attempt


def dag_of(call: Call) -> Any:
    context, file = call.context, call.task.config["file"]
    if (key := (context.workflow, context.run_id, context.attempt)) not in _dags:
        with IMPORTS.recording(file):
            _dags[key] = _import(call, file)
        if len(_dags) > _RUNS_KEPT:
            _dags.popitem(last=False)
    _dags.move_to_end(key)
    IMPORTS.restore_environment(file)
    return _dags[key]


def unshared(task: Any) -> Any:
    """Airflow renders the objects in a field in place, so each mapped instance needs its own."""
    if not (mapped := task if task.is_mapped else group_of(task)):
        return task
    own = copy.copy(task)
    if task.is_mapped:
        own.partial_kwargs = dict(task.partial_kwargs)
    fields = own.partial_kwargs if task.is_mapped else vars(own)
    shared = (task.dag, *task.dag.tasks, seam.expansion_of(mapped))
    for name in fields.keys() & set(task.template_fields):
        with suppress(TypeError, copy.Error):  # such as a client, which holds no templates
            fields[name] = copy.deepcopy(fields[name], {id(each): each for each in shared})
    return own


def _import(call: Call, file: str) -> Any:
    name = call.context.workflow
    made = import_dags(Origins(call.context.code_dir), Path(file), afresh=True)
    dag = next((each for each in made if each.dag_id == name), None)
    if dag is None or fingerprint(dag) != call.task.config["graph"]:
        raise UsageError(
            f"Importing {file} on the runner did not give the graph of {name!r} that was deployed. "
            "It must not depend on the time, the machine, files outside the bundle, or variables "
            "that differ there. Deploy again if one has changed."
        )
    seam.admit(dag)
    for task in dag.tasks:
        # Sensors that wait for other runs could take every slot from those very runs.
        if type(task).__name__ == "ExternalTaskSensor" and not task.deferrable:
            task.mode = "reschedule"
    return dag
