"""The trigger service's core, with the test playing a topic's watcher and an operator."""

import json
from datetime import timedelta

import msgspec

from headrace_events.messages.operations import AskTrigger, DiscardEvents, Reply, SetPaused
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.replies import TriggerState
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event
from headrace_testing.trigger_service import answer_as_watchers
from headrace_trigger.core import intake
from headrace_trigger.core.user_topics import topic_discards
from tests.support.cores import only
from tests.support.triggering import Triggering


class Streaming(Triggering):
    def event(self, id, data=None, *, topic="t", ago=0, partition=None, **fields):
        time = self.driver.now - timedelta(seconds=ago)
        return Event(str(id), "topic", topic, fields or data, time, partition)

    def read(self, *events):
        """Offer events of one topic in one step."""
        definition = self.driver.machine.core.deployed["flow"].definition
        source = f"topic {events[0].name}"
        messages = self.driver.step(lambda step: intake.offer(step, definition, source, events))
        return self._note(messages + self.driver.settle())

    def record(self, id, data=None, **fields):
        return self.read(self.event(id, data, **fields))

    def wait(self, seconds):
        """Let time pass, with nothing left unread on any topic."""
        end, runs = self.driver.now + timedelta(seconds=seconds), []
        while True:
            runs += self._note(answer_as_watchers(self.driver))
            if self.driver.now == end:
                return runs
            runs += self._note(self.driver.advance_to(min(self.driver.next_due or end, end)))

    def ask(self, request):
        self._note(messages := self.driver.send(request))
        return json.loads(self.driver.unpack(only(Reply, messages)[0].answer))

    def state(self):
        answer = self.ask(AskTrigger("request", "flow", "ann", with_events=True))
        return msgspec.convert(answer[0], TriggerState)

    def pause(self, paused=True):
        return self.send(SetPaused("request", "flow", "ann", paused))

    def discard(self, *ids):
        runs = self.send(DiscardEvents("request", "flow", "ann", ids))
        if self.driver.machine.timer("flow/discard"):  # as if each watcher had found its end
            self._note(self.driver.step(lambda step: topic_discards.finish(step, "flow")))
        return runs

    def keyed(self, runs):
        """Each run as `key: ids`, with a minus before one that is only recorded as skipped."""
        return [
            f"{'-' if run.skip_because else run.key}: {' '.join(ids)}"
            for run, ids in zip(runs, self.taken(runs), strict=True)
        ]

    @property
    def runs(self):
        return only(RunRequest, self.messages)

    @property
    def dead_letters(self):
        return only(DeadLetter, self.messages)

    def left_behind(self):
        """Stored rows and timers, but for the deployment and the counts of the rules and runs."""
        kept = ("workflow/", "project/", "rule-counts/", "load/", "timer/flow/count")
        return [key for key in self.driver.state if not key.startswith(kept)]
