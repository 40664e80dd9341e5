"""Converts Headrace's runs and states to Airflow's."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from headrace.airflow import partitions, timetables
from headrace.airflow.api.variables_and_assets import extra_of
from headrace.airflow.spec_names import CONF
from headrace.airflow.v2.versions import is_v2
from headrace.execution.call import Call
from headrace_events.messages.work import AttemptHistory, Event
from headrace_model.states import RunState, TaskState

_RUN_TYPES = {"cron": "scheduled", "continuous": "scheduled", "parent": "operator_triggered"}
_TASK_STATES = {
    TaskState.PENDING: None,
    TaskState.WAITING: "deferred",
    TaskState.TIMED_OUT: "failed",
    TaskState.CANCELLED: "failed",
}


def is_native(call: Call) -> bool:
    """Whether it is an @operator, rather than a task of a DAG."""
    return bool(call.task.config["role"] == "operator")


def task_state(state: TaskState) -> str | None:
    return _TASK_STATES.get(state, state.value)


def run_state(state: RunState) -> str:
    return "failed" if state is RunState.CANCELLED else state.value


def dates_of(dag: Any, call: Call, time: datetime, causes: Collection[str]) -> dict[str, Any]:
    """The fields of a DagRun that follow from when and why it was started."""
    is_tick = "cron" in causes
    if not is_native(call):  # whatever a DAG's zone, Airflow gives its dates in UTC
        time = time.astimezone(UTC)
    if "asset" in causes and not is_tick and not is_native(call):
        run_type, logical_date, start, end = "asset_triggered", None, None, None
        if is_v2(dag):
            logical_date = start = end = time
    else:
        run_type = next((_RUN_TYPES[cause] for cause in causes if cause in _RUN_TYPES), "manual")
        logical_date = time
        start, end = timetables.interval_of(dag, call.context.clocks, time, is_tick=is_tick)
    listed = timetables.listed_for(call.context.clocks, time) if is_tick else None
    run_after = listed.at if listed else end if is_tick else time
    if is_tick and partitions.is_partitioned(dag):
        logical_date = start = end = None
    return {
        "dag_id": dag.dag_id,
        "run_type": run_type,
        "logical_date": logical_date,
        "data_interval_start": start,
        "data_interval_end": end,
        "run_after": run_after,
        "consumed_asset_events": [],
        "partition_key": None,
    }


def partition_of(dag: Any, call: Call) -> partitions.Partition:
    context = call.context
    return partitions.of_run(dag, context.partition, context.logical_time, context.events)


def own_run(dag: Any, call: Call, history: AttemptHistory) -> dict[str, Any]:
    context, events = call.context, call.context.events
    run = dates_of(dag, call, context.logical_time, {event.kind for event in events})
    if is_native(call):
        start, end = context.data_interval
        run |= {"data_interval_start": start, "data_interval_end": end}
    partition = partition_of(dag, call)
    return run | {
        "run_id": context.run_id,
        "run_type": "backfill" if history.is_backfill else run["run_type"],
        "state": "running",
        "start_date": history.run_started_at,
        "end_date": None,
        "clear_number": history.repairs,
        "conf": {} if is_native(call) else context.params[CONF],
        "partition_key": partition.key,
        "partition_date": partition.date and partition.date.astimezone(UTC),
        "consumed_asset_events": [_asset_event(e, dag) for e in events if e.kind == "asset"],
    }


def _asset_event(event: Event, dag: Any) -> dict[str, Any]:
    name = event.name.removeprefix("alias:")
    asset = timetables.assets_of(dag).get(event.name)
    return {
        "asset": {
            "name": name,
            "uri": getattr(asset, "uri", name),
            "extra": getattr(asset, "extra", {}),
        },
        "extra": extra_of(event),
        "source_task_id": None,
        "source_dag_id": None,
        "source_run_id": event.run_id,
        "source_map_index": None,
        "source_aliases": [{"name": name}] if name != event.name else [],
        "timestamp": event.time,
        "partition_key": partitions.key_of(event),
    }
