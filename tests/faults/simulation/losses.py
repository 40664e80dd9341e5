"""Logs that lose their ends or are replaced, and an operator who runs `doctor`.

Only records that every service has handled are lost, so all the promises must still hold.
"""

import asyncio
import tempfile
from contextlib import suppress

from headrace_events import topics
from headrace_events.messages.operations import Action
from headrace_events.messages.public import AssetUpdate
from headrace_events.positions import CHECKPOINT_KEY, Checkpoint, Version
from headrace_events.processor import ways_out
from headrace_events.processor.examination import Cause, Subject, examine_with_care
from headrace_events.records import Partition
from headrace_model.errors import Unreachable, UsageError
from headrace_testing.driver import State
from tests.faults.simulation.fleet import SERVICES, SimulatedInstallation
from tests.faults.simulation.scheduler import Process, moment

_TRIES = 40


class Losses:
    def __init__(self, cluster, trace_event):
        self._cluster = cluster
        self._random = cluster.random
        self._trace_event = trace_event
        self._installation = SimulatedInstallation(cluster, Process("operator"))
        self._installation.cache_folder = tempfile.gettempdir  # a repair makes a folder in it
        self._subjects = [it for it in Subject.all_of(self._installation) if it.service in SERVICES]
        self._updates = 0

    async def strike(self):
        for _ in range(3):
            self._add_updates(self._installation.partitions(topics.ASSET_UPDATES)[0])
            await asyncio.sleep(self._random.uniform(0.5, 4))
            fault = self._random.choice([self._lose_tail] * 3 + [self._replace, self._lose_state])
            for _ in range(_TRIES):
                if await fault():
                    break
                await asyncio.sleep(0.2)

    async def operate(self):
        """Takes the first way out of a changed input, which must cost nothing here."""
        while True:
            await asyncio.sleep(4)
            for subject in self._subjects:
                with suppress(Unreachable, UsageError):
                    found = await examine_with_care(self._installation, subject)
                    for each in [it for it in found.obstacles if it.cause is Cause.CHANGED]:
                        audit = Action("id", moment(), "operator", "doctor", each.partition.topic)
                        await ways_out.take(self._installation, found, each, "resume", audit)
                        self._cluster.seen["repairs by the doctor"] += 1

    async def _lose_tail(self):
        return self._cut("lost tails", lambda log: len(log.entries) - self._random.randint(1, 4))

    async def _replace(self):
        return self._cut("replaced topics", lambda log: 0)

    def _cut(self, what, length_of):
        subject = self._random.choice([self._subjects[0], *self._subjects])
        partition = self._random.choice(subject.partitions(self._installation))
        log = self._cluster.logs[partition]
        stored = self._cluster.states[subject.changelog].get(CHECKPOINT_KEY)
        position = Checkpoint.decode(stored, 0).positions.get(partition)
        if not (position and position.marks) or log.open or any(log.entries[position.offset :]):
            return False
        if log.cut_at and not (position.rewound_at and position.rewound_at > log.cut_at):
            return False  # the position is still of the log before that
        length = max(length_of(log), 0)
        self._trace_event(f"FAULT {what}: {partition} from {len(log.entries)} to {length}")
        self._cluster.seen[what] += 1
        log.cut(length)
        if partition.topic == topics.ASSET_UPDATES.name:
            self._add_updates(partition)  # over what was lost, before anyone can look
        return True

    def _add_updates(self, partition):
        """With no id, so that only a position keeps them from running twice."""
        for _ in range(self._random.randint(0, 5)):
            self._updates += 1
            record = self._installation.record(AssetUpdate("clean", run_id=f"n-{self._updates}"))
            self._cluster.append(record._replace(partition=partition))

    async def _lose_state(self):
        """For a while, in which the service must do nothing. Then the topic is put back."""
        cluster, changelog = self._cluster, Partition(topics.TRIGGER_STATE.name, 0)
        _, note = cluster.group_offsets["trigger"].get((topics.RUN_STATUS.name, 0), (0, ""))
        if Version.from_note(note, self._installation.id) == Version():
            return False
        self._trace_event("FAULT lost state")
        cluster.seen["lost states"] += 1
        cluster.take_over(changelog)
        kept, cluster.states[changelog] = cluster.states[changelog], State()
        await asyncio.sleep(12)
        cluster.take_over(changelog)
        cluster.states[changelog] = kept
        return True
