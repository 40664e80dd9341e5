"""An event on which a workflow's rule fails becomes a dead letter for that workflow alone."""

import msgspec

from headrace_events.messages.trigger_inbox import EventRetried
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step


def dead_letter(step: Step, workflow: str, source: str, event: Event, cause: str) -> None:
    retry = EventRetried(workflow, source, msgspec.json.encode(event).decode())
    reason = f"The workflow {workflow!r} could not take the event {event.id!r} of {source}: {cause}"
    step.dead_letter("trigger", retry, reason)
