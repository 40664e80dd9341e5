"""The CPU time that the planner and the dispatcher spend on a run, as the active keys grow."""

import gc
import sqlite3
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import msgspec

from headrace import Pool, empty, workflow
from headrace_dispatcher.core.dispatcher import Assign, Dispatcher, Tick
from headrace_events.bus import state_table
from headrace_events.clock import Reading
from headrace_events.messages.attempts import AttemptEnded, Outcome, Result, RunnerStatus, TaskReady
from headrace_events.messages.payloads import Blob, Payload, digest_of
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.processor.state_machine import StateMachine
from headrace_events.processor.step import BlobsNeeded
from headrace_planner.core.planner import Planner
from headrace_planner.core.work_items import TimerEvent
from headrace_testing.driver import encode

NOW = datetime(2026, 3, 1, tzinfo=UTC)
RUNS, SLOTS, ENTRIES_PER_COMMIT = 5000, 20, 2000


@workflow(max_runs_per_key=1)
def account():
    empty("post", pool=Pool("api", slots=1, per_key=True))


class Service:
    """A core with its state in SQLite, and no bus."""

    def __init__(self, make_core, timer_events):
        self.blobs = {}
        self.connection = sqlite3.connect(":memory:")
        self.connection.execute(state_table.SCHEMA)
        rows = lambda query, *values: self.connection.execute(query, values).fetchall()  # noqa: E731
        self.table = state_table.StateTable(SimpleNamespace(rows=rows), 0)
        reading = Reading(NOW, 0, "boot")
        self.machine = StateMachine(make_core, timer_events, self.table, encode, reading)
        self.send()

    def send(self, *events):
        machine, messages = self.machine, []
        for event in events:
            messages += self._step(lambda step, event=event: machine.core.handle(step, event))
        while (first := machine.timers.first()) and first[1].due <= NOW:
            messages += self._step(lambda step, first=first: self._fire(step, *first))
        return messages

    def _step(self, decide):
        """Gives its messages. As in the processor loop, a commit may follow any step."""
        machine, before = self.machine, len(self.machine.pending.messages)
        self._decide(decide)
        messages = machine.pending.messages[before:]
        if machine.is_full(ENTRIES_PER_COMMIT):
            self.commit()
        return messages

    def commit(self):
        self.table.apply(self.connection, self.machine.pending.changes)
        self.machine.committed()

    def _decide(self, decide):
        while True:
            try:
                return self.machine.step(decide, NOW)
            except BlobsNeeded as needed:
                self.machine.fetched |= {it.digest: self.blobs[it.digest] for it in needed.fetch}
                for data in needed.store:
                    self.blobs[digest := digest_of(data)] = data
                    self.machine.stored[digest] = Blob(digest, digest, len(data), 0, 0)

    def _fire(self, step, name, timer):
        step.cancel_timer(name)
        self.machine.core.handle(step, timer.event)


def microseconds_per_run(keys):
    """Every key has an active run throughout. Each run that is timed queues behind one."""
    spec = Payload(msgspec.json.encode(account.build(".", "keys.py").spec).decode())
    release = Release("v", spec, Blob("", "", 0, 0, 0))
    planner = Service(lambda step: Planner(), TimerEvent)
    dispatcher = Service(lambda step: Dispatcher(step, timedelta(seconds=30), 1), Tick | Assign)
    requested = beats = received = 0

    def plan(*events):
        dispatcher.send(*(it for it in planner.send(*events) if isinstance(it, TaskReady)))

    def request(key):
        nonlocal requested
        requested += 1
        return RunRequest("account", f"{requested:016x}", release, NOW, Payload("[]"), key=key)

    for key in range(keys):
        plan(request(str(key)))
    began = time.process_time()
    while requested < keys + RUNS:
        beats += 1
        idle = RunnerStatus("r", beats, 2, "host", SLOTS, ("default",), 0, received, (), False)
        assigned = dispatcher.send(idle)
        received = assigned[-1].sequence
        plan(
            *(request(each.ready.key) for each in assigned),
            *(AttemptEnded(it.ready.attempt, NOW, Result(Outcome.SUCCEEDED)) for it in assigned),
        )
    return (time.process_time() - began) / RUNS * 1e6


def measure():
    gc.set_threshold(20_000)  # as the services run
    few, many = map(microseconds_per_run, (1000, 100_000))
    yield (
        f"a run costs {few:.0f} µs among 1,000 keys and {many:.0f} among 100,000",
        many < 1.5 * few,
    )
