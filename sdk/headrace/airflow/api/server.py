"""Stands in for Airflow's API server, for one dispatch of one task."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import msgspec
from pydantic.alias_generators import to_snake

from headrace.airflow import internals
from headrace.airflow.api import dag_runs
from headrace.airflow.api.saved_state import decode_state, load_state
from headrace.airflow.api.xcoms import XComs
from headrace.airflow.request_routing import Response
from headrace.airflow.times import plain_time
from headrace.airflow.v2 import task_instance
from headrace.airflow.v2.versions import is_v2
from headrace.execution.call import Call
from headrace_events.messages.task_queries import GetPreviousRun, GetRun, RunView, SaveNotes
from headrace_model.errors import UsageError
from headrace_model.states import RunState, TaskState

# These are for Airflow's web pages, or report an outcome that its runner also returns.
_NEEDS_NO_RESPONSE = (
    *("SetRenderedFields", "SetRenderedMapIndex"),
    *("SucceedTask", "TaskState", "RetryTask", "RescheduleTask", "DeferTask", "TriggerDagRun"),
    "AwaitInputTask",
)


class Server(XComs):
    question: Any  # what a human-in-the-loop operator is about to wait for

    def __init__(self, call: Call) -> None:
        assert call.work.history
        self.history = call.work.history
        if call.deferred_state:
            super().__init__(call, decode_state(call.deferred_state))
        else:
            super().__init__(call, load_state(self.history.notes, call.context.attempt, call.host))

    def identity(self, attempt: int | None = None) -> dict[str, Any]:
        """The fields that name its task instance, in this attempt or the one that is given."""
        context, is_native = self.call.context, dag_runs.is_native(self.call)
        attempt = context.attempt if attempt is None else attempt
        id = uuid5(NAMESPACE_OID, f"{context.idempotency_key}/{attempt}")
        return {
            "id": id,
            "dag_version_id": id,
            "dag_id": context.workflow,
            "task_id": self.call.task.config.get("task", context.task),
            "run_id": context.run_id,
            "try_number": attempt,
            "map_index": context.indexes[0] if context.indexes and not is_native else -1,
        }

    def new_instance(self, task: Any, attempt: int, **resuming: Any) -> Any:
        history, saved = self.history, self.saved
        self.instance = internals.task_instance(
            task_instance.TaskInstance if is_v2(task.dag) else internals.TaskInstance,
            task,
            dag_runs.own_run(task.dag, self.call, history),
            self.call.context.code_dir,
            **self.identity(attempt) | {"task_id": task.task_id},
            start_date=saved.started_at or datetime.now(UTC),
            max_tries=history.last_attempt - 1,
            should_retry=attempt < history.last_attempt,
            task_reschedule_count=max(saved.polls, 1) if self.has_polled else 0,
            clocks=self.call.context.clocks,
            **resuming,
        )
        return self.instance

    @property
    def has_polled(self) -> bool:
        """Whether it has polled, as a rescheduling sensor, since the run was last repaired."""
        return bool(self.saved.first_poll and self.saved.first_poll[0] == self.history.repairs)

    def handle(self, request: Any) -> Response | None:
        if request.type in _NEEDS_NO_RESPONSE:
            return None
        name = to_snake(request.type.replace("XCom", "Xcom"))
        if (method := getattr(self, name, None)) is None:
            raise UsageError(f"Headrace does not serve Airflow's {request.type} request.")
        return method(request)  # type: ignore[no-any-return]

    def save(self, *, is_idle: bool = False, status: tuple[TaskState, str] | None = None) -> None:
        self._host.query(SaveNotes(self.saved, is_idle, status))

    def create_hitl_detail_payload(self, request: Any) -> None:
        self.question = request

    def get_task_reschedule_start_date(self, request: Any) -> Response:
        _, first_poll = self.saved.first_poll or (0, None)
        return Response("TaskRescheduleStartDate", {"start_date": first_poll})

    def get_task_state_store(self, request: Any) -> Response:
        value, expiry = self.saved.store.get(request.key, (None, None))
        if request.key not in self.saved.store or (expiry and expiry <= datetime.now(UTC)):
            return Response("ErrorResponse", {"error": "TASK_STORE_NOT_FOUND"})
        return Response("TaskStateStoreResult", {"value": value})

    def set_task_state_store(self, request: Any) -> None:
        self.saved.store[request.key] = request.value, plain_time(request.expires_at)
        self.save()

    def delete_task_state_store(self, request: Any) -> None:
        self.saved.store.pop(request.key, None)
        self.save()

    def clear_task_state_store(self, request: Any) -> None:
        self.saved.store.clear()
        self.save()

    def get_prev_successful_dag_run(self, request: Any) -> Response:
        run = self._previous_run("success") or {}
        names = ("data_interval_start", "data_interval_end", "start_date", "end_date")
        return Response("PrevSuccessfulDagRunResult", {name: run.get(name) for name in names})

    def get_previous_dag_run(self, request: Any) -> Response:
        return Response("PreviousDagRunResult", {"dag_run": self._previous_run(request.state)})

    def _previous_run(self, state: str | None) -> dict[str, Any] | None:
        if dag_runs.is_native(self.call):
            raise UsageError("Only a DAG's task can ask for its workflow's earlier runs.")
        found = self._host.query(GetPreviousRun(RunState(state) if state else None))
        if (run := msgspec.convert(found, RunView | None)) is None:
            return None
        dates = dag_runs.dates_of(self.instance.task.dag, self.call, run.logical_time, run.causes)
        return dates | {
            "run_id": run.run_id,
            "state": dag_runs.run_state(run.state),
            "start_date": run.started_at,
            "end_date": run.ended_at,
        }

    def get_dag_run_state(self, request: Any) -> Response:
        if (run := self.run_view(GetRun(request.dag_id, request.run_id))) is None:
            raise UsageError(f"{request.dag_id} has no run {request.run_id!r}.")
        return Response("DagRunStateResult", {"state": dag_runs.run_state(run.state)})

    def get_dr_count(self, request: Any) -> Response:
        states = [dag_runs.run_state(run.state) for run in self._runs(request, ())]
        return Response("DRCount", _count(states, request))

    def get_ti_count(self, request: Any) -> Response:
        found = self.get_task_states(request).fields["task_states"]
        states = [state or "null" for of_run in found.values() for state in of_run.values()]
        return Response("TICount", _count(states, request))

    def get_task_states(self, request: Any) -> Response:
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
                name if index is None else f"{name}_{index}": dag_runs.task_state(state)
                for name, instances in tasks.items()
                for index, state in instances
                if request.map_index in (None, -1 if index is None else index)
            }
        return Response("TaskStatesResult", {"task_states": found})

    def _runs(self, request: Any, tasks: Any) -> Iterator[RunView]:
        if not (request.logical_dates or request.run_ids):
            raise UsageError("Name the runs to look at, by their logical dates or their ids.")
        wanted = None if tasks is None else tuple(tasks)
        queries = [
            GetRun(request.dag_id, None, plain_time(time), wanted)
            for time in request.logical_dates or ()
        ] or [GetRun(request.dag_id, run_id, None, wanted) for run_id in request.run_ids]
        for run in filter(None, map(self.run_view, queries)):
            if run.run_id in (request.run_ids or [run.run_id]):
                yield run

    def run_view(self, query: GetRun) -> RunView | None:
        """To Airflow, a run that Headrace skipped does not exist."""
        run: RunView | None = msgspec.convert(self._host.query(query), RunView | None)
        return run if run and run.state is not RunState.SKIPPED else None


def _count(states: list[str], request: Any) -> dict[str, int]:
    return {"count": sum(state in (request.states or states) for state in states)}
