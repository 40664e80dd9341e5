"""The planner and the trigger service together, with crashes, on a bus that reorders."""

import json
import random
from collections import Counter, defaultdict, deque
from datetime import timedelta

import msgspec

from headrace.client import backfill_chain, backfill_slots, backfills
from headrace_events.installation.catalog import Definition
from headrace_events.messages.attempts import (
    AttemptEnded,
    Outcome,
    Result,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.backfills import BackfillBegun, StageRequested
from headrace_events.messages.operations import Reply
from headrace_events.messages.payloads import digest_of
from headrace_events.messages.public import AssetUpdate, RunStatus
from headrace_events.messages.runs import Backfill, Release
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import SOON, Origin
from headrace_events.records import Partition
from headrace_events.topics import partition_of
from headrace_model.project_rules import relations_of
from headrace_planner.core import work_items
from headrace_planner.core.planner import Planner
from headrace_trigger.core.triggers import TimerEvent, Triggers
from tests.support.cores import START, Driver
from tests.support.planning import BUNDLE, build, failure, success


class Chain:
    """Each topic partition keeps its order, and nothing else does."""

    def __init__(self, *workflows, partitions=1, seed=0, crashes=0):
        self.random, self.crashes, self.now = random.Random(seed), crashes, START
        self.planner = Driver(lambda step: Planner(), work_items.TimerEvent)
        self.triggers = [
            Driver(lambda step, n=n: Triggers(step, n, partitions), TimerEvent)
            for n in range(partitions)
        ]
        self.drivers = [self.planner, *self.triggers]
        for each in self.triggers:
            each.blobs = self.planner.blobs
        self.inputs = {each: defaultdict(deque) for each in self.drivers}
        self.runs, self.ready, self.replies, self.present = {}, [], [], defaultdict(set)
        self.fails = self.blocks = lambda run: False
        self.offset = self.backfills = 0
        self.deploy(*workflows)

    def deploy(self, *workflows):
        self.specs = {spec.name: spec for spec in map(build, workflows)}
        self.deployed = {}
        for name, spec in self.specs.items():
            encoded = msgspec.json.encode(spec)
            release = Release(digest_of(encoded), self.planner.pack(encoded), BUNDLE)
            self.deployed[name] = Definition(name, release, spec.trigger, relations_of(spec))
        packed = self.planner.pack(msgspec.json.encode(list(self.deployed.values())))
        for each in self.triggers:
            self.publish(*each.feed(Deployment("id", self.now, "p", True, "/src", packed, (0,))))
        self.settle()

    def backfill(self, root, start, end, concurrency=1, is_cut_short=False):
        """Gives its id, and notes what the plan expects of each dependant."""
        self.backfills += 1
        backfill, definition = (
            Backfill(f"b{self.backfills}", True, concurrency),
            self.deployed[root],
        )
        calendar = backfill_slots.own_calendar(root, self.deployed)
        zone = calendar.timezone if calendar else "UTC"
        span = backfill_slots.range_of(start, end, zone, self.now)
        slots = backfill_slots.slots_between(definition.trigger, calendar, (), span, self.now)
        after = backfill_chain.dependants_of(root, self.deployed)
        plan = backfill_chain.forecast(root, slots, zone, after, self.deployed, self.present)
        self.expected = {name: list(map(str, own)) for name, own in plan.items()}
        stages = backfill_chain.stages_of(root, after, self.deployed, self.specs)
        self.publish(BackfillBegun(root, backfill, stages))
        for slot in slots:
            self.publish(
                backfills.request_for(
                    slot, definition, calendar, "{}", backfill, keeps_own_dates=False
                )
            )
        if not is_cut_short:
            self.publish(StageRequested(root, backfill.id))
        return backfill.id

    def of(self, workflow, backfill=..., state="success"):
        """What its runs were for, in the order of their requests."""
        return [
            run.partition or run.logical_time.isoformat()
            for run in self.statuses(workflow)
            if run.state == state and backfill in (..., run.backfill)
        ]

    def statuses(self, workflow):
        return [run for run in self.runs.values() if run.workflow == workflow]

    def events(self, run):
        return json.loads(run.events or self.planner.blobs[run.events_blob.digest])

    def leftovers(self):
        rows = (key.split("/")[0] for each in self.drivers for key in each.state)
        return Counter(table for table in rows if table.startswith("backfill"))

    def publish(self, *messages):
        for message in messages:
            match message:
                case TaskReady():
                    self.ready.append(message)
                case TaskWithdrawn(attempt):
                    self.ready = [each for each in self.ready if each.attempt != attempt]
                    self.publish(AttemptEnded(attempt, self.now, Result(Outcome.CANCELLED)))
                case RunStatus():
                    self.runs[message.run_id] = message
                case AssetUpdate():
                    self.present[message.asset].add(message.partition)
                case Reply():
                    self.replies.append(message)
            topic = message.topic.name
            assert topic != "dead-letters", message.reason
            if topic in ("run-requests", "task-events"):
                self.inputs[self.planner][topic].append(message)
            elif topic in ("trigger-inbox", "asset-updates", "run-status"):
                owner = self.triggers[partition_of(message.record_key, len(self.triggers))]
                self.inputs[owner][topic].append(message)

    def settle(self, seconds=0):
        self.now += timedelta(seconds=seconds)
        while moves := list(self._moves()):
            self.now += timedelta(microseconds=1)
            for each in self.drivers:
                each.now = self.now
            move, *arguments = self.random.choice(moves)
            move(*arguments)
            if self.random.random() < self.crashes:
                self.random.choice(self.drivers).restore()
        return self

    def _moves(self):
        for driver, inputs in self.inputs.items():
            waiting = [(self._deliver, driver, queue) for queue in inputs.values() if queue]
            yield from waiting
            due = driver.next_due
            if due and (due == SOON or (due <= self.now and not waiting)):
                yield self._fire, driver
        for ready in self.ready:
            if not self.blocks(self.runs[ready.attempt.run_id]):
                yield self._work, ready

    def _deliver(self, driver, queue):
        self.offset += 1
        origin = Origin(Partition(queue[0].topic.name, 0), self.offset)
        self.publish(*driver.feed(queue.popleft(), origin))

    def _fire(self, driver):
        self.publish(*driver.fire_one())

    def _work(self, ready):
        self.ready.remove(ready)
        result = failure() if self.fails(self.runs[ready.attempt.run_id]) else success()
        self.publish(AttemptEnded(ready.attempt, self.now, result))
