"""Plays Airflow's API server for one dispatch of one task."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from airflow.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowSkipException,
)

from headrace.airflow import runs, seam
from headrace.airflow.notes import Deferral, notes_in
from headrace.airflow.schedules import plain
from headrace.airflow.seam import Answer
from headrace.airflow.xcoms import XComs
from headrace.kinds.call import Call
from headrace_events.enquiries import AboutEarlierRun, AboutRun, KeepNotes, RunView
from headrace_events.work import Standing
from headrace_model.bindings import Literal
from headrace_model.errors import UsageError
from headrace_model.spec import ChildRun
from headrace_model.states import RunState, TaskState

# For Airflow's pages, or outcomes that its runner also returns.
_NEEDS_NO_ANSWER = (
    *("SetRenderedFields", "SetRenderedMapIndex"),
    *("SucceedTask", "TaskState", "RetryTask", "RescheduleTask", "DeferTask"),
)


class Server(XComs):
    def __init__(self, call: Call, standing: Standing) -> None:
        super().__init__(call, notes_in(standing.notes, call.context.attempt, call.host))
        self.standing = standing
        self.child: ChildRun | None = None

    def answer(self, request: Any) -> Answer | None:
        if request.type in _NEEDS_NO_ANSWER:
            return None
        name = re.sub("(?<=.)([A-Z])", r"_\1", request.type).lower()
        if (method := getattr(self, name, None)) is None:
            raise UsageError(f"Headrace does not serve Airflow's {request.type} request.")
        return method(request)  # type: ignore[no-any-return]

    def keep(self, *, is_idle: bool = False) -> None:
        self._host.enquire(KeepNotes(self.notes, is_idle))

    def get_task_reschedule_start_date(self, request: Any) -> Answer:
        _, first_poll = self.notes.first_poll or (0, None)
        return Answer("TaskRescheduleStartDate", {"start_date": first_poll})

    def get_task_state_store(self, request: Any) -> Answer:
        value, expiry = self.notes.store.get(request.key, (None, None))
        if request.key not in self.notes.store or (expiry and expiry <= datetime.now(UTC)):
            return Answer("ErrorResponse", {"error": "TASK_STORE_NOT_FOUND"})
        return Answer("TaskStateStoreResult", {"value": value})

    def set_task_state_store(self, request: Any) -> None:
        self.notes.store[request.key] = request.value, plain(request.expires_at)
        self.keep()

    def delete_task_state_store(self, request: Any) -> None:
        self.notes.store.pop(request.key, None)
        self.keep()

    def clear_task_state_store(self, request: Any) -> None:
        self.notes.store.clear()
        self.keep()

    def get_prev_successful_dag_run(self, request: Any) -> Answer:
        run = self._earlier_run("success") or {}
        names = ("data_interval_start", "data_interval_end", "start_date", "end_date")
        return Answer("PrevSuccessfulDagRunResult", {name: run.get(name) for name in names})

    def get_previous_dag_run(self, request: Any) -> Answer:
        return Answer("PreviousDagRunResult", {"dag_run": self._earlier_run(request.state)})

    def _earlier_run(self, state: str | None) -> dict[str, Any] | None:
        if runs.is_native(self.call):
            raise UsageError("Only a DAG's task can ask for its workflow's earlier runs.")
        found = self._host.enquire(AboutEarlierRun(RunState(state) if state else None))
        if (run := msgspec.convert(found, RunView | None)) is None:
            return None
        return runs.dates_of(self.instance.task.dag, self.call, run.logical_time, run.causes) | {
            "run_id": run.run_id,
            "state": runs.run_state(run.state),
            "start_date": run.started_at,
            "end_date": run.ended_at,
        }

    def get_dag_run_state(self, request: Any) -> Answer:
        if (run := self.run_view(AboutRun(request.dag_id, request.run_id))) is None:
            raise UsageError(f"{request.dag_id} has no run {request.run_id!r}.")
        return Answer("DagRunStateResult", {"state": runs.run_state(run.state)})

    def get_d_r_count(self, request: Any) -> Answer:
        states = [runs.run_state(run.state) for run in self._runs(request, ())]
        return Answer(
            "DRCount", {"count": sum(each in (request.states or states) for each in states)}
        )

    def get_t_i_count(self, request: Any) -> Answer:
        found = self.get_task_states(request).fields["task_states"]
        states = [state or "null" for of_run in found.values() for state in of_run.values()]
        return Answer(
            "TICount", {"count": sum(each in (request.states or states) for each in states)}
        )

    def get_task_states(self, request: Any) -> Answer:
        group, found = request.task_group_id, {}
        for run in self._runs(request, None if group else request.task_ids):
            tasks = {
                name: instances
                for name, instances in run.tasks.items()
                if not group or name.startswith(f"{group}.") or name in (request.task_ids or ())
            }
            if group and not tasks:
                raise UsageError(f"{request.dag_id} has no task whose id starts with '{group}.'.")
            found[run.run_id] = {
                name if index is None else f"{name}_{index}": runs.task_state(state)
                for name, instances in tasks.items()
                for index, state in instances
                if request.map_index in (None, -1 if index is None else index)
            }
        return Answer("TaskStatesResult", {"task_states": found})

    def _runs(self, request: Any, tasks: Any) -> Iterator[RunView]:
        if not (request.logical_dates or request.run_ids):
            raise UsageError("Name the runs to look at, by their logical dates or their ids.")
        wanted = None if tasks is None else tuple(tasks)
        enquiries = [
            AboutRun(request.dag_id, None, plain(time), wanted)
            for time in request.logical_dates or ()
        ] or [AboutRun(request.dag_id, run_id, None, wanted) for run_id in request.run_ids]
        for run in filter(None, map(self.run_view, enquiries)):
            if run.run_id in (request.run_ids or [run.run_id]):
                yield run

    def run_view(self, enquiry: AboutRun) -> RunView | None:
        """A skipped run is only history's record that there was none."""
        run: RunView | None = msgspec.convert(self._host.enquire(enquiry), RunView | None)
        return run if run and run.state is not RunState.SKIPPED else None

    def trigger(self, request: Any) -> None:
        """The operator resumes in `judge_child`, once the planner has the child's answer."""
        allowed = [str(getattr(state, "value", state)) for state in request.allowed_states]
        waits = request.wait_for_completion and not {"queued", "running"} & set(allowed)
        time = plain(request.logical_date) or datetime.now(UTC)
        arguments: dict[str, Any] = {
            "allowed": allowed if waits else ["success"],
            "failed": [str(getattr(state, "value", state)) for state in request.failed_states],
        }
        self.notes.deferral = Deferral(seam.CHILD_ENDED, arguments)
        workflow = request.trigger_dag_id
        if not request.reset_dag_run and self.run_view(AboutRun(workflow, None, time)):
            arguments["exists"] = f"{workflow} already has a run at {time.isoformat()}."
            arguments["may_exist"] = request.skip_when_already_exists
            return
        conf = {name: Literal(value) for name, value in (request.conf or {}).items()}
        self.child = ChildRun(workflow, dict(conf), bool(waits), time)

    def judge_child(
        self, allowed: list[str], failed: list[str], exists: str = "", may_exist: bool = False
    ) -> None:
        if exists:
            raise (AirflowSkipException if may_exist else AirflowFailException)(exists)
        assert self.standing.child
        state, detail, run_id = self.standing.child
        self.notes.xcoms["trigger_run_id"] = run_id
        if state is TaskState.SKIPPED:
            raise AirflowSkipException(detail)
        if run_id is None or state.value in failed or state.value not in allowed:
            raise AirflowException(detail)
