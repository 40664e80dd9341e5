"""The notifier service: its topics, its core and its sender."""

from headrace_events import topics
from headrace_events.processor.service import Service
from headrace_notifier.core.notifier import Notifier, TimerEvent
from headrace_notifier.delivery import Sender
from headrace_notifier.own_stop import notify_of_own_stop

NOTIFIER = Service(
    name="notifier",
    changelog=topics.NOTIFIER_STATE,
    inputs=topics.INPUTS["notifier"],
    make_core=lambda step, partition: Notifier(step),
    timer_events=TimerEvent,
    broadcast=topics.DEPLOYMENTS,
    linger_seconds=0.1,
    background_task=lambda processor: Sender(processor.installation, processor.log).run(processor),
    on_stopped=notify_of_own_stop,
)
