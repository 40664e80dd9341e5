"""A DAG's arguments, defaults and attributes in Airflow 2."""

import os
from collections.abc import Callable
from configparser import ConfigParser
from datetime import timedelta
from functools import partial, wraps
from typing import Any

from airflow.sdk import DAG, CronDataIntervalTimetable, DeltaDataIntervalTimetable, conf, timezone
from airflow.sdk.definitions.timetables.simple import NullTimetable
from dateutil.relativedelta import relativedelta

from headrace.airflow import internals
from headrace.airflow.v2 import spellings
from headrace.airflow.v2.calls import translated
from headrace.airflow.v2.versions import MARK, is_v2, is_v2_in_force

_POSITIONAL = ("dag_id", "description", "schedule")
_TASK_ARGUMENTS = spellings.RENAMED_ARGUMENTS["airflow.sdk.bases.operator.BaseOperator"]
_init, _validate = DAG.__init__, DAG.validate


def install() -> None:
    DAG.__init__, DAG.validate, DAG.__getattr__ = _make, _complete, _attribute


@wraps(_init)
def _make(dag: Any, *positional: Any, **named: Any) -> None:
    # The source does not show the arguments that a factory takes from a dict.
    if not is_v2_in_force() and named.keys().isdisjoint(spellings.DAG_ARGUMENTS):
        _init(dag, *positional, **named)
        return
    given = dict(zip(_POSITIONAL[: len(positional)], positional, strict=True)) | named
    arguments = translated(given, spellings.DAG_ARGUMENTS)
    defaults = arguments.pop("default_args", None) or {}
    defaults = {**defaults, **translated(defaults, _TASK_ARGUMENTS)}
    if arguments.get("schedule") and not (arguments.get("start_date") or "start_date" in defaults):
        raise ValueError("In Airflow 2, a DAG with a schedule needs a start_date. Give it one.")
    schedule = arguments.setdefault("schedule", timedelta(days=1))
    catchup = arguments.pop("catchup", _catches_up_by_default())
    # Airflow 3 refuses catchup without a start_date, which here the tasks may bring.
    _init(dag, **arguments, default_args=defaults, catchup=False)
    vars(dag).update({MARK: True, "catchup": bool(catchup)})
    if isinstance(schedule, timedelta | relativedelta):
        dag.timetable = DeltaDataIntervalTimetable(schedule)
    elif isinstance(schedule, str) and schedule not in ("@once", "@continuous"):
        dag.timetable = CronDataIntervalTimetable(schedule, dag.timezone)


def _catches_up_by_default() -> bool:
    """Only a value that the user has set counts, as Airflow 3's own default is off."""
    option = "scheduler", "catchup_by_default"
    is_set = "AIRFLOW__SCHEDULER__CATCHUP_BY_DEFAULT" in os.environ
    return conf.getboolean(*option) if is_set or ConfigParser.has_option(conf, *option) else True


def _complete(dag: Any) -> None:
    """With no date to catch up from, Airflow 2 never schedules it."""
    is_timed = internals.timetable_type(dag.timetable) == "DeltaDataIntervalTimetable"
    has_start = any(each.start_date for each in (dag, *dag.tasks))
    if is_v2(dag) and is_timed and dag.catchup and not has_start:
        dag.timetable = NullTimetable()
    _validate(dag)


def has_sla(dag: Any) -> bool:
    given = (getattr(task, "_BaseOperator__init_kwargs", {}) for task in dag.tasks)
    return bool(dag.sla_miss_callback or any(each.get("sla") for each in given))


def _neighbour(dag: Any, step: str, moment: Any) -> Any:
    move = getattr(internals.core_timetable(dag), step, None)
    return move(timezone.coerce_datetime(moment)) if move else None


_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "schedule_interval": lambda dag: dag.schedule,
    "concurrency": lambda dag: dag.max_active_tasks,
    "full_filepath": lambda dag: dag.fileloc,
    "filepath": lambda dag: dag.relative_fileloc,
    "is_subdag": lambda dag: False,
    "parent_dag": lambda dag: None,
    "following_schedule": lambda dag: partial(_neighbour, dag, "_get_next"),
    "previous_schedule": lambda dag: partial(_neighbour, dag, "_get_prev"),
}


def _attribute(dag: Any, name: str) -> Any:
    if name in _ATTRIBUTES and is_v2(dag):
        return _ATTRIBUTES[name](dag)
    return object.__getattribute__(dag, name)
