"""Sharing a service's partitions among its copies, through a group that reads nothing.

The group only says who should own what. Fencing is what makes a wrong answer harmless.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from headrace_events.bus.interface import Membership
from headrace_events.bus.kafka.aiokafka_internals import Consumer
from headrace_events.bus.kafka.clients import Clients

_SESSION_MS = 6000  # the least that a broker allows by default
_HEARTBEAT_MS = 500
_NEVER_MS = 2**31 - 1


class KafkaMembership(Membership, ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, clients: Clients, consumer: Consumer) -> None:
        self._clients = clients
        self._consumer = consumer
        self._assigned: frozenset[int] = frozenset()
        self._has_changed = asyncio.Event()

    @classmethod
    @asynccontextmanager
    async def open(cls, clients: Clients, changelog: str) -> AsyncIterator[Membership]:
        consumer = clients.consumer(
            group_id=f"{clients.prefix}{changelog}-owners",
            partition_assignment_strategy=(RangePartitionAssignor,),
            session_timeout_ms=_SESSION_MS,
            heartbeat_interval_ms=_HEARTBEAT_MS,
            request_timeout_ms=2 * _SESSION_MS,  # a join waits out the session of a dead member
            max_poll_interval_ms=_NEVER_MS,
            auto_offset_reset="latest",
        )
        membership = cls(clients, consumer)
        async with clients.started(consumer):
            # Had it subscribed first, a consumer that the group refuses would hang in `start`.
            consumer.subscribe([clients.prefix + changelog], listener=membership)
            yield membership

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        """Every rebalance revokes everything; work goes on until the new assignment is known."""

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        self._consumer.pause(*assigned)
        self._assigned = frozenset(located.partition for located in assigned)
        self._has_changed.set()

    async def changed(self) -> frozenset[int]:
        while not self._has_changed.is_set():
            # A group error stops the coordinator until a poll has collected it.
            async with self._clients.calling(needs="Read"):
                self._consumer.raise_group_error()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_changed.wait(), timeout=1)
        self._has_changed.clear()
        return self._assigned
