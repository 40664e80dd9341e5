"""A real watcher joined to the real core in one process, with no bus between them."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime

import msgspec

from headrace import FileArrival
from headrace_events.codec import encoding
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import NULL, Blob
from headrace_events.messages.runs import Release
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_events.system.aio import cancel_and_wait
from headrace_model.triggers import Trigger
from headrace_trigger.core.files import on_listed, on_settled
from headrace_trigger.watchers.files import watch_files

PATIENCE = 20
NO_RELEASE = Release("1", NULL, Blob("", "", 0, 0, 0))


class Memory:
    def __init__(self):
        self.rows, self.fetched, self.stored = {}, {}, {}
        self.indexes = defaultdict(dict)

    def get(self, key, decode):
        return decode(self.rows[key]) if key in self.rows else None

    def commit(self, step):
        self.fetched |= step.to_store
        for key, row in step.writes.items():
            self.rows.pop(key, None)
            if row is not None:
                self.rows[key] = msgspec.json.encode(row)


class Watch:
    """Stands in for the watcher's context, and records what comes of its reports."""

    workflow = "ingest"

    def __init__(self, place, pattern="*", settle="50ms", **options):
        options |= {} if settle is None else {"settle": settle}
        formula = FileArrival(place, pattern, **options).formula
        self.files = formula.leaf
        self.source = str(self.files)
        self.secrets = SecretStore(Settings())
        self.messages = []
        self.errors = []
        self.listings = asyncio.Queue()
        self._definition = Definition(self.workflow, NO_RELEASE, Trigger(formula))
        self._memory = Memory()
        self._runs = asyncio.Queue()
        self._looks = asyncio.Queue()
        self._task = None

    def start(self):
        self._task = asyncio.create_task(watch_files(self.files, self))
        return self

    async def stop(self):
        await cancel_and_wait(self._task)
        assert self._task.cancelled(), self._task.exception()

    async def next_run(self):
        """The names of its files, below the watched folder."""
        events = await asyncio.wait_for(self._runs.get(), PATIENCE)
        return [event.name.removeprefix(f"{self.files.folder}/") for event in events]

    def has_run(self):
        return not self._runs.empty()

    async def fired_up_to(self, last):
        names = []
        while last not in names:
            names += await self.next_run()
        return names

    async def next_error(self):
        """The trigger's error after its next change, or None if that cleared it."""
        return await asyncio.wait_for(self._looks.get(), PATIENCE)

    def stored(self, table, key):
        return self._memory.get(table.prefix + key, table.decode)

    def scan(self, table, prefix):
        prefix = table.prefix + prefix
        rows = sorted(each for each in self._memory.rows.items() if each[0].startswith(prefix))
        return [(key.removeprefix(prefix), table.decode(row)) for key, row in rows]

    def put(self, table, key, row):
        self._memory.rows[table.prefix + key] = msgspec.json.encode(row)

    async def hand_over(self, listed):
        step = Step(self._memory, datetime.now(UTC))
        on_listed(step, listed)
        self._memory.commit(step)
        self.listings.put_nowait(listed.is_present)

    async def publish(self, message):
        assert len(encoding.to_avro(message)) < 1_000_000
        self.messages.append(message)
        step = Step(self._memory, datetime.now(UTC))
        on_settled(step, self._definition, self.files, message)
        self._memory.commit(step)
        for request in step.messages:
            self._runs.put_nowait(
                msgspec.json.decode(step.unpack(request.events), type=list[Event])
            )

    async def report_health(self, error=None):
        if [error] != self.errors[-1:]:
            self.errors.append(error)
            self._looks.put_nowait(error)


def drop(folder, *names, text="1"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
