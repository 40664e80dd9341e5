"""A workflow with keys, two of them hot, and what is promised of each key."""

import asyncio
from collections import Counter, defaultdict

from headrace import Asset, Pool, task, workflow
from headrace_events import topics
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import RunRequest
from headrace_model.states import RunState

AT_ONCE = 2
POOL = Pool("account", slots=1, rate="9/100ms", per_key=True)
_ROWS_OF_KEYS = {
    topics.PLANNER_STATE.name: ("key-queue/ledger/", "key-queued/ledger/", "slot/ledger/"),
    topics.DISPATCHER_STATE.name: (f"rate/{POOL.name} ",),
}


@task(pool=POOL)
def post(): ...


@workflow(on=Asset("entry").key_by("id.split('-')[0]"), max_concurrent_runs=AT_ONCE)
def ledger():
    post.options(name="debit")()
    post.options(name="credit")()


async def keep_books(users, random, busy_seconds):
    await asyncio.sleep(random.uniform(0, busy_seconds / 2))
    for number, key in enumerate("aabbaabb" + "".join(random.choices("ac/", k=2))):
        await users.emit("entry", f"{key}-{number}")
    await asyncio.sleep(random.uniform(0, 2))
    await users.stop_one("ledger")
    if random.random() < 0.5:
        await users.pause_briefly("ledger")


class KeyPromises:
    def __init__(self, promises):
        self._promises = promises
        self._numbers = {}  # of the runs, in the order of their requests
        self._last_started = defaultdict(int)
        self._active = {}  # run id -> key
        self._queued = {}
        self._passed = defaultdict(Counter)  # key -> the starts of each other key while it waited

    def on_message(self, message):
        match message:
            case RunRequest(workflow="ledger"):
                self._numbers.setdefault(message.run_id, len(self._numbers) + 1)
            case RunStatus(workflow="ledger", run_id=run_id, key=key):
                self._active.pop(run_id, None)
                self._queued.pop(run_id, None)
                if message.state is RunState.QUEUED:
                    self._queued[run_id] = key
                    self._promises.seen["runs queued behind their key"] += key in self._keys_active
                elif message.state is RunState.RUNNING:
                    self._on_start(message)

    @property
    def _keys_active(self):
        return set(self._active.values())

    def _on_start(self, run):
        require, key = self._promises.require, run.key
        require(key not in self._keys_active, "a key keeps to its limit", run.run_id)
        self._active[run.run_id] = key
        require(len(self._active) <= AT_ONCE, "a workflow keeps to its limit", run.run_id)
        if not run.repairs:
            number = self._numbers[run.run_id]
            require(number > self._last_started[key], "a key's runs start in order", run.run_id)
            self._last_started[key] = number
        waiting = set(self._queued.values()) - self._keys_active
        self._passed = defaultdict(Counter, {other: self._passed[other] for other in waiting})
        for other, starts in self._passed.items():
            starts[key] += 1
            # A pause may reorder the keys once.
            require(starts[key] <= 2, "keys take turns", f"{key} started again before {other}")

    def on_task_begins(self, ready, others):
        """`others` are the attempts that run on runners that have had no fault, and this one."""
        if key := self._active.get(ready.attempt.run_id):
            busy = sum(self._active.get(each.run_id) == key for each in others)
            self._promises.require(busy <= POOL.slots, "a key keeps to its pool", ready.attempt.id)

    @staticmethod
    def left_over(states):
        return [
            row
            for partition, state in states.items()
            for row in state
            if row.startswith(_ROWS_OF_KEYS.get(partition.topic, ()))
        ]
