"""The planner as a service: its topics, and the lines that it logs."""

import logging

from structlog.typing import FilteringBoundLogger

from headrace_events import topics
from headrace_events.messages.base import Message
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.processor.service import Service
from headrace_model.states import RunState
from headrace_planner.core.planner import Planner
from headrace_planner.core.work_items import TimerEvent


def _log_message(log: FilteringBoundLogger, message: Message) -> None:
    if isinstance(message, TaskStatus):
        if message.state.is_failure:
            log.warning(f"task {message.state}", error=message.error, **_fields(message))
        elif log.is_enabled_for(logging.DEBUG):
            log.debug(f"task {message.state}", **_fields(message))
    elif isinstance(message, RunStatus):
        if message.state is RunState.FAILED:
            log.warning("run failed", **_fields(message))
        elif message.state is not RunState.QUEUED or message.reason:
            log.info(f"run {message.state}", **_fields(message))


def _fields(status: RunStatus | TaskStatus) -> dict[str, object]:
    fields: dict[str, object] = {"workflow": status.workflow, "run_id": status.run_id}
    if status.reason:
        fields["reason"] = status.reason
    if isinstance(status, TaskStatus):
        fields |= {"task": status.task, "attempt": status.attempts}
    return fields


PLANNER = Service(
    name="planner",
    changelog=topics.PLANNER_STATE,
    inputs=topics.INPUTS["planner"],
    make_core=lambda step, partition: Planner(),
    timer_events=TimerEvent,
    writes_status=True,
    log_message=_log_message,
)
