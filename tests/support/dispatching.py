"""The dispatcher's core, with the test playing the runners."""

from datetime import timedelta

from headrace_dispatcher.core.dispatcher import Assign, Dispatcher, Tick
from headrace_dispatcher.core.rates import StartsExpire
from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    AttemptRevoked,
    RunnerStatus,
    RunnerWrittenOff,
    TaskAssigned,
    TaskReady,
)
from headrace_events.messages.payloads import NULL
from tests.support.cores import Driver, only
from tests.support.planning import BUNDLE

LEASE = 30


class Dispatching:
    """A dispatcher, and runners that do as the test says."""

    def __init__(self):
        lease = timedelta(seconds=LEASE)
        self.driver = Driver(
            lambda step: Dispatcher(step, lease, inboxes=1), Tick | Assign | StartsExpire
        )
        self.driver.settle()
        self.messages = []
        self.beats = 0
        self.reads_back = True  # its own write-offs, at once

    def send(self, *events):
        """As one batch. Gives the tasks assigned, in order."""
        new = [message for event in events for message in self.driver.feed(event)]
        return self._note(new + self.driver.settle())

    def advance(self, seconds):
        return self._note(self.driver.advance(seconds))

    def _note(self, messages):
        for write_off in only(RunnerWrittenOff, messages) if self.reads_back else ():
            messages = messages + self.driver.feed(write_off) + self.driver.settle()
        self.messages += messages
        return [each.ready.task for each in only(TaskAssigned, messages)]

    def status(self, runner="r", holding=(), slots=1, queues=("default",), **more):
        self.beats += 1
        mine = [each for each in only(TaskAssigned, self.messages) if each.runner == runner]
        fields = {
            "received": mine[-1].sequence if mine else 0,
            "draining": False,
            "inbox_offset": 0,
        }
        attempts = tuple(attempt(name).id for name in holding)
        return RunnerStatus(
            runner, self.beats, 2, "host", slots, queues, attempts=attempts, **fields | more
        )

    def beat(self, *args, **kwargs):
        return self.send(self.status(*args, **kwargs))

    def ends(self):
        return [(e.attempt.node, e.result.outcome) for e in only(AttemptEnded, self.messages)]

    def revoked(self):
        return [each.attempt_id.split("/")[1] for each in only(AttemptRevoked, self.messages)]


def attempt(name):
    return Attempt(name[0], "run", name, (), 1)  # the first letter is its workflow


def ready(name, queue="default", **more):
    return TaskReady(attempt(name), name, 1, BUNDLE, NULL, queue, **more)
