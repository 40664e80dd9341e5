"""How a runner serves a task's requests: by reading from the bus and writing to it."""

import asyncio
import heapq
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from headrace.connections.value_store import ValueStore
from headrace.values.references import TableReference
from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.config.secret_store import SecretStore
from headrace_events.installation.installation import Installation
from headrace_events.messages import asset_updates
from headrace_events.messages.attempts import TaskReady, ValuesGiven
from headrace_events.messages.base import Message
from headrace_events.messages.operations import Action, VariableSet
from headrace_events.messages.payloads import Blob, Payload
from headrace_events.messages.public import AssetUpdate, DeadLetter
from headrace_events.messages.work import Event
from headrace_events.records import Delivery
from headrace_events.system.aio import retrying
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_runner.protocol import KeepTable
from headrace_runner.supervisor.responder import PlannerQuery, Responder


class BusResponder(Responder):
    def __init__(
        self,
        installation: Installation,
        runner_id: str,
        send: Callable[[Message], None],
        log: FilteringBoundLogger,
    ) -> None:
        self._store = SecretStore(installation.settings)
        super().__init__(runner_id, self._store.values)
        self._installation = installation
        self._send = send
        self._log = log
        self._replies: dict[str, asyncio.Future[ValuesGiven]] = {}

    def on_reply(self, given: ValuesGiven) -> None:
        if (reply := self._replies.get(given.request)) and not reply.done():
            reply.set_result(given)

    async def unpack(self, payload: Payload) -> bytes:
        if payload.json:
            return payload.json.encode()
        return await retrying(lambda: self._installation.blobs.unpack(payload), self._log)

    async def _pack(self, json: bytes) -> Payload:
        return await retrying(lambda: self._installation.blobs.pack(json), self._log)

    async def _put(self, data: bytes, run_id: str) -> Blob:
        return await retrying(lambda: self._installation.blobs.put(data, run_id), self._log)

    async def _keep_table(self, table: KeepTable, run_id: str) -> TableReference:
        file, reference = Path(table.file), table.reference
        if (size := max(reference.size, file.stat().st_size)) <= limits.VALUE_BYTES:
            data = await asyncio.to_thread(file.read_bytes)
            return replace(reference, blob=await self._put(data, run_id))
        store = self._value_store(
            f"{table.what} has a table of {limits.describe_size(size)}, past the bus's limit of "
            f"{limits.describe_size(limits.VALUE_BYTES)}"
        )
        return replace(reference, stored=await asyncio.to_thread(store.put, file, run_id))

    async def _fetch_table(self, reference: TableReference, copy: Path) -> Path:
        if reference.blob:
            data = await self.unpack(Payload(blob=reference.blob))
            await asyncio.to_thread(copy.write_bytes, data)
            return copy
        store = self._value_store("The task takes a table that another runner has stored")
        return await asyncio.to_thread(store.fetch, reference.stored or "", copy)

    def _value_store(self, why: str) -> ValueStore:
        if not self._installation.settings.value_store:
            raise BadValue(
                f"{why}, and this runner has no `value_store`. Name a folder or URL that all "
                'runners reach: value_store = "s3://bucket/values" in headrace.toml, or '
                "HEADRACE_VALUE_STORE."
            )
        return ValueStore(self._installation.settings)

    async def _ask_planner(self, query: PlannerQuery) -> ValuesGiven:
        self._replies[query.request] = reply = asyncio.Future[ValuesGiven]()
        self._send(query)
        try:
            return await reply
        finally:
            del self._replies[query.request]

    def _secret(self, name: str) -> str:
        return self._store.get(name)

    async def _variables(self) -> Mapping[str, Any]:
        shared = await retrying(self._installation.variables.current, self._log)
        return shared | self._installation.settings.variables

    async def _set_variable(self, change: VariableSet, by: TaskReady) -> None:
        verb = "delete variable" if change.value is None else "set variable"
        who = f"{by.task} in run {by.attempt.run_id}"
        record = Action(secrets.token_hex(8), self._installation.now(), who, verb, change.name)
        await self._installation.publish(change, record)

    async def _updates_of(self, asset: str) -> bytes:
        return await updates_of(self._installation, asset)


async def updates_of(installation: Installation, asset: str) -> bytes:
    """As events, oldest first. Producers key their records as they like, so all are read."""
    by_partition = defaultdict(list)
    async for delivery, update in installation.read_whole(topics.ASSET_UPDATES):
        if isinstance(update, AssetUpdate) and update.asset == asset:
            by_partition[delivery.partition].append((delivery, update))
    records = list(heapq.merge(*by_partition.values(), key=lambda each: each[0].appended_at))
    refused = set()
    # Most runners never need the permission to read dead letters.
    if any(_may_be_refused(delivery) for delivery, _ in records):
        async for _, letter in installation.read_whole(topics.DEAD_LETTERS):
            if isinstance(letter, DeadLetter):
                refused.add(asset_updates.refused_record(letter))
    events: dict[object, Event] = {}
    now = installation.now()
    for delivery, update in records:
        if (origin := (delivery.partition.number, delivery.offset)) not in refused:
            with suppress(BadValue):
                time = asset_updates.published_at(delivery.appended_at, now)
                event = asset_updates.event_of(asset_updates.checked(update), *origin, time)
                events.setdefault(asset_updates.repeat_key(update) or origin, event)
    return msgspec.json.encode(sorted(events.values(), key=lambda event: event.time))


def _may_be_refused(delivery: Delivery) -> bool:
    try:
        encoding.decode(delivery)
    except BadValue:
        return True
    return encoding.framed_avro(delivery) is not None
