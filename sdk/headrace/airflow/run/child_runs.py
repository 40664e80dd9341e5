"""The run that a TriggerDagRunOperator starts. The planner waits for it, so no slot is held."""

from datetime import UTC, datetime
from typing import Any

from headrace.airflow.api.saved_state import Deferral
from headrace.airflow.api.server import Server
from headrace.airflow.run.early_end import ending_as
from headrace.airflow.times import plain_time
from headrace_events.messages.task_queries import GetRun
from headrace_model.bindings import Literal
from headrace_model.spec import ChildRun
from headrace_model.states import TaskState

AFTER_CHILD = "headrace_child_ended"  # in place of a deferral's method


def plan(server: Server, request: Any) -> tuple[Deferral, ChildRun | None]:
    """How the operator resumes, and the run that it first waits for, if there is to be one."""
    workflow, time = request.trigger_dag_id, plain_time(request.logical_date) or datetime.now(UTC)
    if not request.reset_dag_run and server.run_view(GetRun(workflow, None, time)):
        state = "skipped" if request.skip_when_already_exists else "failed for good"
        return ending_as(state, f"{workflow} already has a run at {time.isoformat()}.", {}), None
    allowed, failed = (
        [str(getattr(state, "value", state)) for state in states]
        for states in (request.allowed_states, request.failed_states)
    )
    waits = request.wait_for_completion and not {"queued", "running"} & set(allowed)
    wanted = {"allowed": allowed if waits else ["success"], "failed": failed}
    conf = {name: Literal(value) for name, value in (request.conf or {}).items()}
    return Deferral(AFTER_CHILD, wanted), ChildRun(workflow, dict(conf), bool(waits), time)


def outcome_of_child(server: Server, allowed: list[str], failed: list[str]) -> Deferral:
    assert server.history.child
    state, detail, run_id = server.history.child
    is_good = run_id is not None and state.value in allowed and state.value not in failed
    ending = "skipped" if state is TaskState.SKIPPED else "success" if is_good else "failed"
    return ending_as(ending, detail, {"trigger_run_id": run_id})
