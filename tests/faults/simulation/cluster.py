"""Kafka as Headrace may assume it to be, and no kinder.

A transaction's records take their offsets when they are sent, and block readers until its marker
follows, which each partition gets in its own time.
"""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from headrace_events.records import Delivery
from headrace_testing.driver import State
from tests.faults.simulation.scheduler import later, moment, seconds

SESSION_SECONDS = 6
TRANSACTION_SECONDS = 20


@dataclass(eq=False)
class Transaction:
    changes: dict
    deliveries: list = field(default_factory=list)
    verdict: str | None = None


class Log:
    def __init__(self):
        self.entries = []  # None where there is a marker or an aborted record
        self.start = 0
        self.open = {}  # first offsets, by transaction
        self.waiters = {}
        self.cut_at = None

    @property
    def stable_end(self):
        return min(self.open.values(), default=len(self.entries))

    def cut(self, length):
        del self.entries[length:]
        self.start, self.cut_at = min(self.start, length), moment()
        self.wake()

    def wake(self):
        for waiter in self.waiters:
            waiter.set()


@dataclass(eq=False)
class Member:
    process: object
    is_in: bool = True
    share: frozenset = frozenset()
    assigned: asyncio.Event = field(default_factory=asyncio.Event)


class Cluster:
    def __init__(self, random, partitions, on_commit):
        self.random = random
        self.is_one_machine = False
        self.partitions = partitions
        self.logs = defaultdict(Log)
        self.states = defaultdict(State)  # each changelog partition, fully compacted
        self.epochs = Counter()
        self.group_offsets = defaultdict(dict)
        self.is_down = self.refuses_writes = False
        self.refused_topics = set()
        self.failure_rate = self.lag_rate = 0.0
        self.seen = Counter()  # how often each rare thing really happened
        self._on_commit = on_commit
        self._open = {}  # by changelog partition
        self._groups = defaultdict(list)
        self._up_since = 0.0

    def latency(self):
        if self.random.random() < self.lag_rate:
            return self.random.uniform(0.02, 0.4)
        return self.random.uniform(0.0002, 0.003)

    def set_down(self, is_down):
        self.is_down, self._up_since = is_down, seconds()

    def append(self, record, transaction=None):
        log, (partition, key, value, headers) = self.logs[record.partition], record
        delivery = Delivery(partition, len(log.entries), key, value, headers, moment().timestamp())
        log.entries.append(delivery)
        if transaction:
            log.open.setdefault(transaction, delivery.offset)
            transaction.deliveries.append(delivery)
        else:
            self._on_commit([delivery])
            log.wake()
        return delivery.offset

    def begin(self, changelog, records, changes):
        self._open[changelog] = transaction = Transaction(dict(changes))
        for record in records:
            self.append(record, transaction)
        later(TRANSACTION_SECONDS, self.end, changelog, transaction, "aborted")
        return transaction

    def end(self, changelog, transaction, verdict):
        """The first verdict stands."""
        if transaction.verdict:
            return
        transaction.verdict = verdict
        if verdict == "committed":
            self.states[changelog].apply(transaction.changes)
            self._on_commit(transaction.deliveries)
        else:
            self.seen["aborted transactions"] += 1
            for delivery in transaction.deliveries:
                self.logs[delivery.partition].entries[delivery.offset] = None
        for partition in dict.fromkeys(each.partition for each in transaction.deliveries):
            later(self.latency(), self._write_marker, self.logs[partition], transaction)

    def take_over(self, changelog):
        self.epochs[changelog] += 1
        if transaction := self._open.pop(changelog, None):
            self.end(changelog, transaction, "aborted")
        return self.epochs[changelog]

    def is_owner(self, changelog, epoch):
        return self.epochs[changelog] == epoch

    @staticmethod
    def _write_marker(log, transaction):
        log.entries.append(None)
        del log.open[transaction]
        log.wake()

    def join(self, topic, process):
        self._groups[topic].append(member := Member(process))
        self._rebalance(topic)
        return member

    def leave(self, topic, member):
        """Unless it can say so, it is missed only when its session expires."""
        later(SESSION_SECONDS if member.process.is_silent else 0, self._remove, topic, member)

    def _remove(self, topic, member):
        self._groups[topic].remove(member)
        self._rebalance(topic)

    def note_silent(self, process):
        process.silent_since = seconds()
        later(SESSION_SECONDS, self._expire_session, process)

    def note_heard(self, process):
        self._set_membership(process, is_in=True)

    def _expire_session(self, process):
        silence = seconds() - max(process.silent_since, self._up_since)
        if process.is_silent and (self.is_down or silence < SESSION_SECONDS - 0.001):
            later(1, self._expire_session, process)
        elif process.is_silent:
            self._set_membership(process, is_in=False)

    def _set_membership(self, process, is_in):
        for topic, members in self._groups.items():
            for member in members:
                if member.process is process and member.is_in != is_in:
                    member.is_in = is_in
                    self._rebalance(topic)

    def _rebalance(self, topic):
        members = [member for member in self._groups[topic] if member.is_in]
        self.random.shuffle(members)
        numbers = range(self.partitions if topic.is_partitioned else 1)
        for place, member in enumerate(members):
            member.share = frozenset(numbers[place :: len(members)])
            # Each hears of it at its next heartbeat, and until then acts on its old share.
            later(self.random.uniform(0, 0.5), member.assigned.set)
