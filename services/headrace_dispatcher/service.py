"""The dispatcher as a service: its topics, and the lines that it logs."""

from structlog.typing import FilteringBoundLogger

from headrace_dispatcher.core.dispatcher import Assign, Dispatcher, Tick
from headrace_dispatcher.core.rates import StartsExpire
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.attempts import AttemptEnded, Outcome, TaskAssigned
from headrace_events.messages.base import Message
from headrace_events.processor.service import Service


def _log_message(log: FilteringBoundLogger, message: Message) -> None:
    match message:
        case TaskAssigned(runner, _, ready):
            log.debug("assigned", run_id=ready.attempt.run_id, task=ready.task, runner=runner)
        case AttemptEnded(attempt, _, result) if result.outcome is Outcome.LOST:
            task = attempt.address.label(attempt.node)
            log.warning(
                "attempt lost",
                workflow=attempt.workflow,
                run_id=attempt.run_id,
                task=task,
                error=result.error,
            )


def dispatcher_service(installation: Installation) -> Service:
    lease, inboxes = installation.settings.lease, installation.partition_count
    return Service(
        name="dispatcher",
        changelog=topics.DISPATCHER_STATE,
        inputs=topics.INPUTS["dispatcher"],
        make_core=lambda step, partition: Dispatcher(step, lease, inboxes),
        timer_events=Tick | Assign | StartsExpire,
        log_message=_log_message,
    )
