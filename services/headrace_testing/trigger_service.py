"""The trigger service's real core, with the test's events in place of the sources."""

from collections import deque
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import msgspec

from headrace_events.installation.catalog import Definition
from headrace_events.messages import asset_updates
from headrace_events.messages.back_pressure import WaitingCounted
from headrace_events.messages.base import Message
from headrace_events.messages.public import AssetUpdate, RunStatus
from headrace_events.messages.replies import TriggerState
from headrace_events.messages.storage import Deployment
from headrace_events.messages.trigger_inbox import (
    EventRetried,
    EventRouted,
    SourceCaughtUp,
)
from headrace_events.processor.step import Origin, Step
from headrace_events.records import Partition
from headrace_model.triggers import FOR_WAITS, Asset
from headrace_testing.driver import Driver
from headrace_testing.fed_events import Arrival
from headrace_trigger.core import operations
from headrace_trigger.core.catching_up import ASKED
from headrace_trigger.core.triggers import TimerEvent, Triggers
from headrace_trigger.core.user_topics.back_pressure import LOADS


class TriggerService:
    def __init__(
        self, planner: Driver, definitions: Sequence[Definition], arrivals: Iterable[Arrival]
    ) -> None:
        self._driver = Driver(lambda step: Triggers(step, 0, 1), TimerEvent, planner.now)
        self._driver.blobs = planner.blobs
        self._definitions = {each.name: each for each in definitions}
        self._arrivals = deque(arrivals)
        self._updates = 0
        packed = planner.pack(msgspec.json.encode(definitions))
        self._driver.feed(Deployment("test", planner.now, "test", True, "test", packed, (0,)))

    @property
    def next_due(self) -> datetime | None:
        arrival = self._arrivals[0].event.time if self._arrivals else None
        return min(filter(None, (arrival, self._driver.next_due)), default=None)

    def send(self, message: Message) -> list[Message]:
        return self._driver.send(message) + answer_as_watchers(self._driver)

    def publish(self, update: AssetUpdate) -> list[Message]:
        self._updates += 1
        return self._driver.send(update, Origin(Partition(update.topic.name, 0), self._updates))

    def tell_followers(self, status: RunStatus) -> list[Message]:
        # Tasks take no time here, and only a run that ends after the deploy is followed.
        later = status.time + timedelta(microseconds=1)
        return self._driver.send(msgspec.structs.replace(status, time=later))

    def tell_listeners(self, update: AssetUpdate) -> list[Message]:
        """What a task updates starts no run, but may end a wait."""
        self._updates += 1
        event = asset_updates.event_of(update, 0, self._updates, self._driver.now)
        source, json = str(Asset(update.asset)), msgspec.json.encode(event).decode()
        return [
            message
            for name, each in self._definitions.items()
            if source in map(str, each.trigger.listens_to)
            for message in self._driver.feed(EventRetried(name, source + FOR_WAITS, json))
        ]

    def advance_to(self, moment: datetime) -> list[Message]:
        """`moment` must not be past `next_due`."""
        self._driver.now = moment
        messages = []
        while self._arrivals and self._arrivals[0].event.time <= moment:
            source, event = self._arrivals.popleft()
            json = msgspec.json.encode(event).decode()
            for name, each in self._definitions.items():
                for read in map(str, each.trigger.sources):
                    if read.removesuffix(FOR_WAITS) == source:
                        messages += self._driver.feed(EventRouted(name, read, json))
        return messages + self._driver.settle() + answer_as_watchers(self._driver)

    def state_of(self, workflow: str) -> TriggerState:
        step = Step(self._driver.machine, self._driver.now)
        return operations.state_of(step, self._definitions[workflow], with_events=True)


def answer_as_watchers(driver: Driver) -> list[Message]:
    """Tell the core, wherever it has asked, that the source is read up to now and no run waits."""
    messages = []
    for row in dict(Step(driver.machine, driver.now).scan(ASKED)):
        workflow, _, source = row.partition("/")
        messages += driver.send(SourceCaughtUp(workflow, source, driver.now))
    while asked := [it for it in Step(driver.machine, driver.now).scan(LOADS) if it[1].count_id]:
        for workflow, load in asked:
            messages += driver.send(WaitingCounted(workflow, load.count_id or "", 0, 0, ()))
    return messages
