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
        if message.state.is_failure or log.is_enabled_for(logging.DEBUG):
            _log_status(log, message)
    elif isinstance(message, RunStatus):
        _log_status(log, message)


def _log_status(log: FilteringBoundLogger, message: RunStatus | TaskStatus) -> None:
    about: dict[str, object] = {"workflow": message.workflow, "run_id": message.run_id}
    if message.reason:
        about["reason"] = message.reason
    if isinstance(message, TaskStatus):
        about |= {"task": message.task, "attempt": message.attempts}
        if message.state.is_failure:
            log.warning(f"task {message.state}", error=message.error, **about)
        else:
            log.debug(f"task {message.state}", **about)
    elif message.state is RunState.FAILED:
        log.warning("run failed", **about)
    elif message.state is not RunState.QUEUED or message.reason:
        log.info(f"run {message.state}", **about)


PLANNER = Service(
    name="planner",
    changelog=topics.PLANNER_STATE,
    inputs=(topics.RUN_REQUESTS, topics.TASK_EVENTS),
    make_core=lambda step, partition: Planner(),
    timer_events=TimerEvent,
    log_message=_log_message,
)
