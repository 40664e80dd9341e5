"""Every use of aiokafka's private parts. Check this file when you upgrade aiokafka.

It changes only our own clients, since a program that uses Headrace may have others.
"""

import asyncio
import logging
import math
import sys
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.consumer.fetcher import READ_UNCOMMITTED, FetchResult, PartitionRecords
from aiokafka.errors import KafkaError
from aiokafka.producer import sender
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

_STOP_SECONDS = 1
_NEXT_TRANSACTION_SECONDS = 0.001
# As short as it can be without counting the turn that a busy partition waits for its next fetch.
_UNWATCHED_SECONDS = 0.3
_LOOP_CHECK_SECONDS = 0.25
_BYTES_PER_OFFSET = 2048
_UNPACKED_BYTES = 4 * 2**20  # of one partition, from one fetch
_IS_OUR_CLIENT = ContextVar("is_our_client", default=False)


class _Client(AIOKafkaClient):  # type: ignore[misc]
    async def _get_conn(self, *args: Any, **options: Any) -> Any:
        if connection := await super()._get_conn(*args, **options):
            connection.__class__ = _Connection
        return connection


class _Connection(AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        # By default, a client whose topic is deleted has the broker make it again.
        if isinstance(request, MetadataRequest) and request._allow_auto_topic_creation is None:
            request._allow_auto_topic_creation = False
        return super().send(request, expect_response)


class _Authenticator(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        # A broker answers only a token that it refuses. aiokafka would go on as if signed in, and
        # take the reply to its next request for that of a cluster with no id and no topics.
        if payload:
            self._sasl_oauth_token_provider.distrust()
            raise errors.SaslAuthenticationFailed("The token was refused.")
        return await super().step(payload)


def notice_refusal() -> None:
    """For a token provider's `token` to call.

    A connection signs in before we can give it a class of ours, so its authenticator can be
    reached only on the stack.
    """
    if isinstance(caller := sys._getframe(2).f_locals.get("self"), OAuthAuthenticator):
        caller.__class__ = _Authenticator


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    async def start(self) -> None:
        self._client.__class__ = _Client
        await super().start()

    async def send(self, request: Any, broker: int | None = None) -> Any:
        return await self._send_request(request, broker)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    async def start(self) -> None:
        self._client.__class__ = _Client
        await super().start()
        self._send = self._client.send
        self._client.send = self._fetches = _Fetches(self._send)
        self._fetcher._records = _FetchResults(self._fetches.latest)

    def take_interrupted(self) -> set[Any]:
        interrupted, self._fetches.resumed = self._fetches.resumed, set()
        return interrupted

    async def fetch_range(self, partition: Any, start: int, end: int) -> list[Any]:
        """Uncommitted records too. It needs no assignment, and does not wait for records."""
        found = []
        while start < end and (data := await self._fetch_now(partition, start, end)):
            records = PartitionRecords(
                partition, MemoryRecords(data), (), start, None, None, True, READ_UNCOMMITTED
            )
            for record in _despite_bad_headers(records, data):
                if record.offset < end:
                    found.append(record)
                if record.offset >= end - 1:
                    break
            start = records.next_fetch_offset
        return found

    async def _fetch_now(self, partition: Any, start: int, end: int) -> bytes:
        size = min(_BYTES_PER_OFFSET * (end - start), 2**20)  # a first batch comes whole anyway
        wanted = [(partition.topic, [(partition.partition, start, size)])]
        while True:
            try:
                if (leader := self._client.cluster.leader_for_partition(partition)) in (None, -1):
                    self._client.add_topic(partition.topic)
                    raise errors.LeaderNotAvailableError
                request = FetchRequest(0, 0, size, READ_UNCOMMITTED, wanted)
                ((_, ((_, code, *_, data),)),) = (await self._send(leader, request)).topics
                if code not in (0, errors.OffsetOutOfRangeError.errno):
                    raise errors.for_code(code)(partition.topic)
                return data or b""
            except KafkaError as error:
                if not (error.retriable or error.invalid_metadata):
                    raise
            await self.refresh_metadata()
            await asyncio.sleep(0.02)

    def set_fetch_wait(self, milliseconds: int) -> None:
        self._fetcher._fetch_max_wait_ms = milliseconds

    def known_position(self, partition: Any) -> int | None:
        """The public `position` would block while a trimmed partition's start is looked up."""
        state = self._subscription.subscription.assignment.state_value(partition)
        return state.position if state.has_valid_position else None

    async def refresh_metadata(self) -> None:
        await self._client.force_metadata_update()

    def raise_group_error(self) -> None:
        self._coordinator.check_errors()


class _Fetches:
    """Watches a consumer's fetches, which name neither a topic's id nor a leader's epoch.

    A log can only change under a reader while its fetches fail, while it sends none, or while an
    answer lies unread because the process is frozen.
    """

    def __init__(self, send: Callable[..., Awaitable[Any]]) -> None:
        self.resumed: set[Any] = set()  # partitions that have answered after such a time
        self.latest: dict[Any, bytes] = {}  # each one's records, until the fetcher has them
        self._send = send
        self._answered_at: dict[Any, float] = {}

    async def __call__(self, node: int, request: Any, **options: Any) -> Any:
        if not isinstance(request, FetchRequest):
            return await self._send(node, request, **options)
        sent_at, earlier = time.monotonic(), {}
        for topic, partitions in request.topics:
            for number, *_ in partitions:
                earlier[topic, number] = self._answered_at.get((topic, number), sent_at)
                self._answered_at[topic, number] = -math.inf
        with closing(_LoopLag()) as lag:
            response = await self._send(node, request, **options)
        now = time.monotonic()
        delay = max(lag.longest, now - sent_at - request._max_wait_ms / 1000)
        for topic, partitions in response.topics:
            for number, code, *_, data in partitions:
                if not code:
                    self._answered_at[topic, number], self.latest[topic, number] = now, data
                    if max(sent_at - earlier[topic, number], delay) > _UNWATCHED_SECONDS:
                        self.resumed.add((topic, number))
        return response


class _LoopLag:
    """How late the event loop's timers are, from now until `close`."""

    def __init__(self) -> None:
        self.longest = 0.0
        self._set_timer()

    def close(self) -> None:
        self._timer.cancel()
        self._measure()

    def _set_timer(self) -> None:
        # At the same moments for every fetch, so that an idle process wakes once for them all.
        now = time.monotonic()
        self._due = math.ceil(now / _LOOP_CHECK_SECONDS + 0.1) * _LOOP_CHECK_SECONDS
        self._timer = asyncio.get_running_loop().call_later(self._due - now, self._on_timer)

    def _on_timer(self) -> None:
        self._measure()
        self._set_timer()

    def _measure(self) -> None:
        self.longest = max(self.longest, time.monotonic() - self._due)


class _FetchResults(OrderedDict[Any, Any]):
    def __init__(self, data: dict[Any, bytes]) -> None:
        super().__init__()
        self._data = data

    def __setitem__(self, partition: Any, result: Any) -> None:
        if isinstance(result, FetchResult):
            records = result._partition_records
            records._contains_abort_marker = _is_abort_marker
            unpacked = _despite_bad_headers(records, self._data.pop(partition))
            records._records_iterator = _bounded(unpacked)
        super().__setitem__(partition, result)


def _bounded(records: Iterator[Any]) -> Iterator[Any]:
    """A compressed fetch can unpack to a thousand times its size. The rest is fetched again."""
    room = _UNPACKED_BYTES
    for record in records:
        yield record
        if (room := room - record.serialized_value_size) <= 0:
            return


def _despite_bad_headers(records: Any, data: bytes) -> Iterator[Any]:
    """aiokafka cannot get past a header whose name is not UTF-8. Here its bad bytes are U+FFFD."""
    aborted = list(records._aborted_transactions)
    try:
        yield from records._unpack_records()
    except UnicodeDecodeError:
        start = records.next_fetch_offset
        records._records = _LenientBatches(data)
        records._aborted_transactions, records._aborted_producers = aborted, set()
        yield from (each for each in records._unpack_records() if each.offset >= start)


class _LenientBatches(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        batch = _LenientBatch(self._next_slice)
        self._cache_next()
        return batch


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __iter__(self) -> Any:
        self._maybe_uncompress()
        self._buffer: bytearray = _LenientBytes(self._buffer)
        return self


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _is_abort_marker(batch: Any) -> bool:
    # Compaction can leave a control batch with no record in it, which aiokafka cannot get past.
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    async def start(self) -> None:
        self.client.__class__ = _Client
        self._sender.__class__ = _Sender
        await super().start()

    def create_compressed_batch(self, codec: str) -> Any:
        """aiokafka itself compresses all of a producer's batches, or none."""
        return BatchBuilder(
            self._message_accumulator._batch_size,
            self._COMPRESSORS[codec][1],
            is_transactional=self._txn_manager.transactional_id is not None,
        )


class _Sender(sender.Sender):  # type: ignore[misc]
    async def _do_add_partitions_to_txn(self, partitions: Any) -> Any:
        kind, id = sender.CoordinationType.TRANSACTION, self._txn_manager.transactional_id
        return await _AddPartitions(self, partitions).do(await self._find_coordinator(kind, id))

    def _fail_all(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            _reported(error)
        super()._fail_all(task)


class _AddPartitions(sender.AddPartitionsToTxnHandler):  # type: ignore[misc]
    def handle_response(self, response: Any) -> Any:
        backoff = super().handle_response(response)
        if (transaction := self._sender._txn_manager._transaction_waiter).done():
            transaction.exception()  # or asyncio would log a denied topic, which the send reports
        # A transaction that follows another at once is told to retry; aiokafka would sleep 20 ms.
        # Its ordinary backoff has the same value, hence `is`.
        return _NEXT_TRANSACTION_SECONDS if backoff is sender.BACKOFF_OVERRIDE else backoff


async def discard(client: Any) -> None:
    """Stop a client, even one that is waiting for a broker that will not answer."""
    with our_client():
        if isinstance(client, AIOKafkaAdminClient):
            await client._client.close()
            return
        stopping = asyncio.ensure_future(client.stop())
        await asyncio.wait([stopping], timeout=_STOP_SECONDS)
        if isinstance(client, AIOKafkaProducer):
            await _cancel(client._sender.sender_task)
            batches = client._message_accumulator
            # One that waits for a retry would fail to take itself out of this set, and log that.
            batches._pending_batches.update(*batches._batches.values())
            # Others may be waiting for their own records, which will now never go.
            batches.fail_all(_reported(KafkaError("The producer was given up.")))
        await _cancel(stopping)
        connections = client.client if isinstance(client, AIOKafkaProducer) else client._client
        # It raises the cancellation of a `stop` that was cut short, which is not one of ours.
        await asyncio.gather(connections.close(), return_exceptions=True)


async def _cancel(task: "asyncio.Future[Any] | None") -> None:
    # When cancelled, aiokafka's tasks wait for their retries; each further cancel ends one.
    while task and not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=0.01)
    if task:
        with suppress(asyncio.CancelledError):
            task.exception()


@contextmanager
def our_client() -> Iterator[None]:
    """Quiets aiokafka's logs, in this call and in the tasks that it starts."""
    token = _IS_OUR_CLIENT.set(True)
    try:
        yield
    except KafkaError as error:
        raise _reported(error) from error.__cause__
    finally:
        _IS_OUR_CLIENT.reset(token)


def _reported(error: BaseException) -> BaseException:
    """A failed client leaves futures behind that repeat its error, which asyncio would log."""
    vars(error)["is_reported_by_headrace"] = True
    return error


def _is_unreported(record: logging.LogRecord) -> bool:
    return not (record.exc_info and hasattr(record.exc_info[1], "is_reported_by_headrace"))


def _is_wanted(record: logging.LogRecord) -> bool:
    # It logs each retry, many a second, which only a program that set up logging should see.
    return not _IS_OUR_CLIENT.get() or logging.getLogger(record.name).hasHandlers()


def _holds_no_password(record: logging.LogRecord) -> bool:
    # At the debug level it logs each request whole. This one is dropped whoever sent it.
    keys = (getattr(each, "API_KEY", None) for each in record.args or ())
    return SaslAuthenticateRequest.API_KEY not in keys


logging.getLogger("asyncio").addFilter(_is_unreported)
logging.getLogger("aiokafka.conn").addFilter(_holds_no_password)
for _name in [name for name in logging.root.manager.loggerDict if name.startswith("aiokafka")]:
    logging.getLogger(_name).addFilter(_is_wanted)
