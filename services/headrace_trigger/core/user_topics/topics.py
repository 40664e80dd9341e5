"""Where the events about a workflow's topics go, and what is said of those topics."""

from typing import TypeAlias

from headrace_events.installation.catalog import Definition, Deployed
from headrace_events.messages.back_pressure import WaitingCounted
from headrace_events.messages.replies import TopicLag
from headrace_events.messages.trigger_inbox import RecordRetried
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue
from headrace_model.triggers import Topic, Trigger
from headrace_trigger.core.by_key import batching
from headrace_trigger.core.user_topics import (
    back_pressure,
    topic_discards,
    topic_positions,
    topic_records,
)
from headrace_trigger.core.user_topics.topic_positions import POSITIONS, FromWatcher, TopicChecked

TimerEvent: TypeAlias = back_pressure.CountAgain | topic_discards.FinishDiscard
TopicEvent: TypeAlias = FromWatcher | RecordRetried | WaitingCounted | TimerEvent


def handle(step: Step, deployed: Deployed | None, event: TopicEvent) -> None:
    match event:
        case WaitingCounted(workflow):
            for leaf, up_to in back_pressure.on_counted(step, event).items():
                batching.on_read(step, workflow, leaf, up_to)
        case back_pressure.CountAgain(workflow):
            back_pressure.ask(step, workflow)
        case topic_discards.FinishDiscard(workflow):
            topic_discards.finish(step, workflow)
        case RecordRetried(workflow, source):
            if not deployed or source not in deployed.since:
                raise BadValue(f"The workflow {workflow!r} has no trigger {source}.")
            topic_records.on_retry(step, event)
        case FromWatcher(source=source) if deployed and (since := deployed.since.get(source)):
            if since.time == event.since:  # or else the trigger was removed and put back
                _from_watcher(step, deployed.definition, event)


def _from_watcher(step: Step, definition: Definition, event: FromWatcher) -> None:
    match event:
        case topic_records.TopicRead():
            topic_records.on_read(step, definition, event)
        case topic_records.RetryDecoded():
            topic_records.on_retry_decoded(step, definition, event)
        case TopicChecked():
            topic_positions.on_checked(step, event)
            topic_discards.on_checked(step, event)


def on_deploy(step: Step, workflow: str, old: Trigger, new: Trigger) -> None:
    """A topic that is deployed again later starts from that deploy."""
    for source in set(map(str, old.topics)) - set(map(str, new.topics)):
        step.delete(POSITIONS, f"{workflow}/{source}")
        topic_records.give_up_retries(step, workflow, source)
    if not new.topics:
        back_pressure.forget(step, workflow)


def lags(step: Step, definition: Definition) -> list[TopicLag]:
    def lag_of(topic: Topic) -> TopicLag | None:
        if (position := step.get(POSITIONS, f"{definition.name}/{topic}")) is None:
            return None
        reason = topic_records.reason_to_wait(step, definition.name, str(topic))
        return TopicLag(
            *(definition.name, topic.name, str(topic), position.lag, reason),
            hot_keys=sorted(position.set_aside),
            read_per_minute=round(position.read_per_minute(step.steady), 2),
            read_up_to=position.read_up_to,
        )

    return list(filter(None, map(lag_of, definition.trigger.topics)))
