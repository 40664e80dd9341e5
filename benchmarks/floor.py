"""What each step must cost: its writes, each durable before the next, and nothing else."""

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
WRITE, TRANSACTION = "write", "transaction"
# A hop in a chain is the runner's report, which on Kafka is two writes. Any other hop goes on
# through the planner and the dispatcher, to the runner's claim. An event passes the trigger
# service as well. On the embedded bus, the services of one process share a commit.
EMBEDDED_COMMITS = {"hop": 1, "planned hop": 3, "event": 3}
KAFKA_COMMITS = {
    "hop": (WRITE, WRITE),
    "planned hop": (WRITE, TRANSACTION, TRANSACTION, WRITE),
    "event": (WRITE, TRANSACTION, TRANSACTION, TRANSACTION, WRITE),
}


def embedded_ms():
    return {step: _embedded_ms(commits) for step, commits in EMBEDDED_COMMITS.items()}


def kafka_ms(servers, rounds=100):
    """Each commit is read by a consumer before the next begins."""
    return {
        step: asyncio.run(_kafka_ms(servers, commits, rounds))
        for step, commits in KAFKA_COMMITS.items()
    }


def _embedded_ms(commits, rounds=300):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(f"{folder}/floor", isolation_level=None)) as database,
    ):
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (value)"
        )
        times = []
        for _ in range(rounds):
            began = time.perf_counter()
            for _ in range(commits):
                database.execute("INSERT INTO log VALUES (?)", (_VALUE,))
            times.append(time.perf_counter() - began)
    return median(times) * 1000


async def _stop(client):
    """A consumer's `stop` can raise the cancellation of its own tasks."""
    await asyncio.gather(client.stop(), return_exceptions=True)


async def _kafka_ms(servers, commits, rounds):
    sender.BACKOFF_OVERRIDE = 0.001
    name = f"floor-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        admin = AIOKafkaAdminClient(bootstrap_servers=servers)
        stack.push_async_callback(admin.close)
        await admin.start()
        await admin.create_topics([NewTopic(name, len(commits), 1)])
        legs = []
        for number, commit in enumerate(commits):
            id = f"{name}-{number}" if commit == TRANSACTION else None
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
        for _ in range(rounds):
            began = time.perf_counter()
            for number, id, producer, consumer in legs:
                async with producer.transaction() if id else AsyncExitStack():
                    await producer.send_and_wait(name, _VALUE, partition=number)
                await consumer.getone()
            times.append(time.perf_counter() - began)
    return median(times) * 1000
