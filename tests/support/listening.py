"""The planner's core and the trigger service's together, with the test as the sources."""

import json
from datetime import timedelta
from itertools import count

import msgspec

from headrace import Topic
from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import PruneRuns, Reply
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import PauseChanged
from headrace_events.messages.storage import Deployment
from headrace_events.messages.trigger_inbox import CatchUp, EventRouted, SourceCaughtUp
from headrace_events.messages.work import Event
from headrace_model.triggers import listened_source
from headrace_trigger.core.triggers import TimerEvent, Triggers
from tests.support.cores import START, Driver, only
from tests.support.planning import Planning

MINUTE, HOUR, DAY = 60, 3600, 86400
PAYMENTS = Topic("payments").key_by("data.order")
REFUSALS = Topic("refusals").key_by("data.order")

_TABLES = ("kept", "expiring", "listener", "taken", "unfinished", "timer/")


def at(seconds):
    return START + timedelta(seconds=seconds)


class Listening(Planning):
    """A source is read up to the present, except while it is in `behind`."""

    def __init__(self, flow):
        self.triggers = Driver(lambda step: Triggers(step, 0, 1), TimerEvent)
        self.behind = set()
        self._numbers = count(1)
        super().__init__(flow)

    def deploy(self, spec):
        """None removes the workflow."""
        self.triggers.blobs, self.spec, definitions = self.driver.blobs, spec, []
        if spec:
            super().deploy(spec)
            definitions = [Definition(spec.name, self.releases[spec.name], spec.trigger)]
        packed = self.driver.pack(msgspec.json.encode(definitions))
        self.tell_triggers(Deployment("id", self.driver.now, "shop", True, "", packed, (0,)))

    def order(self, key, came=None, run_id=None, **fields):
        """Request a run for an event that came at this second."""
        time = self.driver.now if came is None else at(came)
        event = Event(f"order-{next(self._numbers)}", "topic", "orders", {}, time)
        events = msgspec.to_builtins([msgspec.structs.replace(event, **fields)])
        return self.start(run_id or key, key=key, events=events)

    def read(self, trigger, key, came=None, position=None, **data):
        """The trigger service reads an event that came at this second. Gives its id."""
        leaf, id = trigger.formula.leaf, f"event-{next(self._numbers)}"
        time = self.driver.now if came is None else at(came)
        event = Event(id, "topic", leaf.name, {"order": key, **data}, time, position=position)
        source = str(listened_source(leaf))
        self.tell_triggers(EventRouted(self.spec.name, source, msgspec.json.encode(event).decode()))
        return id

    def catch_up(self):
        self.behind.clear()
        self._report()

    def tell_triggers(self, message):
        self.triggers.now = self.driver.now
        self.note(self.triggers.send(message))

    def advance(self, seconds):
        end = self.driver.now + timedelta(seconds=seconds)
        while (due := self.driver.next_due) and due <= end:
            self.note(self.driver.advance_to(max(due, self.driver.now)))
        self.driver.now = end

    def down_for(self, seconds):
        self.driver.now += timedelta(seconds=seconds)
        self.driver.restore()
        self.triggers.restore()

    def prune(self):
        """Gives the blobs that the planner asks to keep."""
        self.send(PruneRuns("prune", "", "someone", at(10**9), Payload("[]")))
        return json.loads(self.driver.unpack(only(Reply, self.messages)[-1].answer))

    def rows(self, *tables):
        return [key for key in self.driver.state if key.startswith(tables or _TABLES)]

    def _for_the_planner(self, message):
        if isinstance(message, PauseChanged):
            return [message]
        if not isinstance(message, CatchUp):
            return super()._for_the_planner(message)
        self.tell_triggers(message)
        self._report()
        return []

    def _report(self):
        for source in self.spec.trigger.sources if self.spec else ():
            if source.name not in self.behind:
                self.tell_triggers(SourceCaughtUp(self.spec.name, str(source), self.driver.now))
