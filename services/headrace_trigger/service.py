"""The trigger service: its topics, its watchers, and the lines that it logs."""

from structlog.typing import FilteringBoundLogger

from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.base import Message
from headrace_events.messages.public import Alert
from headrace_events.messages.runs import RunRequest
from headrace_events.processor.service import Service
from headrace_trigger.core.triggers import TimerEvent, Triggers
from headrace_trigger.watchers.supervisor import keep_watchers


def _log_message(log: FilteringBoundLogger, message: Message) -> None:
    if isinstance(message, RunRequest):
        log.debug("run requested", workflow=message.workflow, run_id=message.run_id)
    elif isinstance(message, Alert):
        log.warning(message.state, workflow=message.workflow, reason=message.reason)


def trigger_service(installation: Installation) -> Service:
    return Service(
        name="trigger",
        changelog=topics.TRIGGER_STATE,
        inputs=topics.INPUTS["trigger"],
        make_core=lambda step, partition: Triggers(step, partition, installation.partition_count),
        timer_events=TimerEvent,
        broadcast=topics.DEPLOYMENTS,
        batch_entries=10_000,  # schedules tend to fall due all at once
        writes_status=True,
        log_message=_log_message,
        background_task=keep_watchers,
    )
