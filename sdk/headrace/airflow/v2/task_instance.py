"""What a task sees in Airflow 2: its context, `ti`, `dag_run` and `xcom_pull`."""

import os
import socket
from collections.abc import Iterable, Iterator
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from airflow.configuration import conf
from airflow.sdk import timezone
from airflow.sdk.execution_time.xcom import XCom
from lazy_object_proxy import Proxy

from headrace.airflow import internals
from headrace.airflow.internals import RETURN_KEY, group_of
from headrace.airflow.listed_times import date_after
from headrace.airflow.times import plain_time
from headrace.airflow.v2.spellings import NEW_CONTEXT_KEYS
from headrace_model.times import tick_after, tick_before
from headrace_model.triggers import Clock, Times

_RUN_TYPES = {"operator_triggered": "manual", "asset_triggered": "dataset_triggered"}
_DAY = timedelta(days=1)


class DagRun:
    """Airflow 3's, with what Airflow 2's had besides."""

    def __init__(self, run: Any, instance: Any) -> None:
        vars(self).update(vars(run))
        self._instance = instance
        self.dag = instance.task.dag
        self.execution_date = run.logical_date
        self.run_type = _RUN_TYPES.get(run.run_type.value, run.run_type.value)
        self.external_trigger = self.run_type == "manual"

    def __repr__(self) -> str:
        return f"<DagRun {self.dag.dag_id} @ {self.execution_date}: {self._instance.run_id}>"

    def get_dag(self) -> Any:
        return self.dag

    def get_state(self) -> Any:
        return vars(self)["state"]

    def get_task_instances(self, state: Any = None) -> list[Any]:
        wanted = [state] if isinstance(state, str) else state
        return [each for each in self._instances() if not wanted or each.state in wanted]

    def get_task_instance(self, task_id: str, *, map_index: int = -1) -> Any:
        found = (each for each in self._instances() if each.task_id == task_id)
        return next((each for each in found if each.map_index == map_index), None)

    def _instances(self) -> Iterator[Any]:
        own, tasks = self._instance, self.dag.task_dict
        states = own.get_task_states(own.dag_id, run_ids=[own.run_id])[own.run_id]
        for name, state in sorted(states.items()):
            task_id, _, index = (name, "", -1) if name in tasks else name.rpartition("_")
            if task_id in tasks:
                other = {"task_id": task_id, "map_index": int(index), "task": tasks[task_id]}
                yield SimpleNamespace(
                    **other,
                    dag_id=own.dag_id,
                    run_id=own.run_id,
                    execution_date=self.execution_date,
                    state=state,
                    current_state=lambda state=state: state,
                    log_url=own.model_copy(update=other).log_url,
                    xcom_pull=own.xcom_pull,
                )


class TaskInstance(internals.TaskInstance):
    clocks: tuple[Any, ...] = ()  # of its DAG's schedule

    def get_template_context(self) -> Any:
        context = super().get_template_context()
        context["dag_run"] = run = self.dag_run
        for key in NEW_CONTEXT_KEYS:
            del context[key]
        date = context["logical_date"]
        os.environ["AIRFLOW_CTX_EXECUTION_DATE"] = date.isoformat()
        before, after = (date, date) if run.external_trigger else self._neighbours(plain_time(date))
        events = context["triggering_asset_events"]
        old = {
            "execution_date": date,
            "prev_execution_date": before,
            "next_execution_date": after,
            "prev_execution_date_success": Proxy(self._last_success),
            "triggering_dataset_events": {each.uri: events[each] for each in _assets_in(events)},
            "conf": conf,
            "test_mode": False,
        }
        days = {"prev": before, "next": after, "yesterday": date - _DAY, "tomorrow": date + _DAY}
        for name, day in days.items():
            old[f"{name}_ds"] = day and day.strftime("%Y-%m-%d")
            old[f"{name}_ds_nodash"] = day and day.strftime("%Y%m%d")
        for key, value in old.items():
            context.setdefault(key, value)  # op_kwargs may have put its own there
        return context

    def _neighbours(self, date: Any) -> tuple[Any, Any]:
        """The logical dates of the scheduled runs before and after this one."""
        kind = internals.timetable_type(self.task.dag.timetable) or ""
        if not self.clocks or kind == "OnceTimetable":
            return None, None
        clock: Clock = self.clocks[0]
        if isinstance(clock, Times):
            timed, run = internals.timed_part(self.task.dag.timetable), self.dag_run
            starts = [each.start for each in clock.listed]
            before = max((it for it in starts if it < date), default=None)
            after = min((it for it in starts if it > date), default=None)
            if run.run_type != "dataset_triggered":  # the list stops at the DAG's own dates
                before = before or internals.date_before(timed, date)
                after = after or date_after(timed, run)
        else:
            before = tick_before(clock, date, date) if "DataInterval" in kind else None
            tick = date + clock.dated_earlier_by
            after = (later := tick_after(clock, tick, tick)) and later - clock.dated_earlier_by
        return timezone.coerce_datetime(before), timezone.coerce_datetime(after)

    def _last_success(self) -> Any:
        run = self.get_previous_dagrun("success")
        return run and timezone.coerce_datetime(run.logical_date)

    @property
    def dag_run(self) -> DagRun:
        return DagRun(self._ti_context_from_server.dag_run, self)

    def get_dagrun(self) -> DagRun:
        return self.dag_run

    @property
    def execution_date(self) -> Any:
        return self.dag_run.execution_date

    @property
    def operator(self) -> Any:
        return self.task.task_type

    @property
    def duration(self) -> Any:
        return self.end_date and (self.end_date - self.start_date).total_seconds()

    def current_state(self) -> Any:
        return self.state

    def __str__(self) -> str:
        state = getattr(self.state, "value", None)
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id} [{state}]>"

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        self.hostname = socket.gethostname()

    def xcom_push(self, key: str, value: Any, execution_date: Any = None) -> None:
        super().xcom_push(key, value)

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: Any = None,
        default: Any = None,
        run_id: str | None = None,
    ) -> Any:
        """With no task it looks in all, and what is missing is left out of a list."""
        where = {
            "key": key or RETURN_KEY,
            "dag_id": dag_id or self.dag_id,
            "run_id": run_id or self.run_id,
            "include_prior_dates": include_prior_dates,
        }
        indexes = internals.if_set(map_indexes)

        def values_of(task_id: str) -> list[Any]:
            if indexes is None:
                return XCom.get_all(task_id=task_id, **where) or []
            each = [indexes] if isinstance(indexes, int) else indexes
            found = (XCom.get_one(task_id=task_id, map_index=index, **where) for index in each)
            return [value for value in found if value is not None]

        if task_ids is not None and not isinstance(task_ids, str):
            return [value for task_id in task_ids for value in values_of(task_id)]
        for task_id in [task_ids] if task_ids else self._latest_first():
            if values := values_of(task_id):
                source = self.task.dag.task_dict.get(task_id)
                is_mapped = source and (source.is_mapped or group_of(source))
                return values if is_mapped and not isinstance(indexes, int) else values[0]
        return default

    def _latest_first(self) -> list[str]:
        """Airflow 2 takes the last that was pushed. The graph says which that is, if anything."""
        tasks = self.task.dag.task_dict
        earlier = tasks[self.task_id].get_flat_relative_ids(upstream=True)
        ordered = [task.task_id for task in reversed(self.task.dag.topological_sort())]
        return sorted(ordered, key=lambda name: (name != self.task_id, name not in earlier))


def _assets_in(events: Any) -> list[Any]:
    return [each for each in events if internals.is_asset(each)]
