"""What a hop must cost: its three writes, each durable before the next, and nothing else.

The runner reports an end, the planner commits a ready task, the dispatcher an assignment.
"""

import asyncio
import secrets
import sqlite3
import tempfile
import time
from contextlib import AsyncExitStack, closing
from statistics import median

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.producer import sender

_VALUE = bytes(600)


def embedded_ms(hops=1000):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/floor", isolation_level=None)) as database,
    ):
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (value)"
        )
        times = []
        for _ in range(hops):
            began = time.perf_counter()
            for _ in range(3):
                database.execute("INSERT INTO log VALUES (?)", (_VALUE,))
            times.append(time.perf_counter() - began)
    return median(times) * 1000


def kafka_ms(servers, hops=300):
    """One plain write and two transactions, each read by a consumer before the next begins."""
    return asyncio.run(_kafka_ms(servers, hops))


async def _stop(client):
    """A consumer's `stop` can raise the cancellation of its own tasks."""
    await asyncio.gather(client.stop(), return_exceptions=True)


async def _kafka_ms(servers, hops):
    sender.BACKOFF_OVERRIDE = 0.001
    name = f"floor-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        admin = AIOKafkaAdminClient(bootstrap_servers=servers)
        stack.push_async_callback(admin.close)
        await admin.start()
        await admin.create_topics([NewTopic(name, 3, 1)])
        legs = []
        for number, id in enumerate((None, f"{name}-1", f"{name}-2")):
            options = {"bootstrap_servers": servers}
            producer = AIOKafkaProducer(**options, enable_idempotence=True, transactional_id=id)
            consumer = AIOKafkaConsumer(
                **options, isolation_level="read_committed", auto_offset_reset="earliest"
            )
            for client in (producer, consumer):
                await client.start()
                stack.push_async_callback(_stop, client)
            consumer.assign([TopicPartition(name, number)])
            legs.append((number, id, producer, consumer))
        times = []
        for _ in range(hops):
            began = time.perf_counter()
            for number, id, producer, consumer in legs:
                async with producer.transaction() if id else AsyncExitStack():
                    await producer.send_and_wait(name, _VALUE, partition=number)
                await consumer.getone()
            times.append(time.perf_counter() - began)
    return median(times) * 1000
