"""Every use of aiokafka's private parts. Check this file when you upgrade aiokafka.

It changes only our own clients, since a program that uses Headrace may have others.
"""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka import client as client_module
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import KafkaError
from aiokafka.producer import sender
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

_STOP_SECONDS = 1
_NEXT_TRANSACTION_SECONDS = 0.001
_IS_OUR_CLIENT = ContextVar("is_our_client", default=False)


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    async def send(self, request: Any, broker: int | None = None) -> Any:
        return await self._send_request(request, broker)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    async def start(self) -> None:
        await super().start()
        self._fetcher._records = _FetchResults(self._fetcher._records)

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


class _FetchResults(OrderedDict[Any, Any]):
    def __setitem__(self, partition: Any, result: Any) -> None:
        if isinstance(result, FetchResult):
            result._partition_records._contains_abort_marker = _is_abort_marker
        super().__setitem__(partition, result)


def _is_abort_marker(batch: Any) -> bool:
    # Compaction can leave a control batch with no record in it, which aiokafka cannot get past.
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    async def start(self) -> None:
        self._sender.__class__ = _Sender
        await super().start()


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
            # Others may be waiting for their own records, which will now never go.
            client._message_accumulator.fail_all(
                _reported(KafkaError("The producer was given up."))
            )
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


def _metadata_request(topics: list[str] | None) -> Any:
    # By default, a consumer whose topic is deleted has the broker make it again.
    return MetadataRequest(topics, allow_auto_topic_creation=not _IS_OUR_CLIENT.get())


client_module.MetadataRequest = _metadata_request
logging.getLogger("asyncio").addFilter(_is_unreported)
logging.getLogger("aiokafka.conn").addFilter(_holds_no_password)
for _name in [name for name in logging.root.manager.loggerDict if name.startswith("aiokafka")]:
    logging.getLogger(_name).addFilter(_is_wanted)
