"""Pruning beside the real services, which run in the test's process."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
import pytest

from headrace import Client
from headrace.client import pruning
from headrace.client.pruning import Pruner
from headrace.client.retention import trimming, unread
from headrace.history import local_copy
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.config.loading import load_settings
from headrace_events.installation import kept_history
from headrace_events.installation.installation import connect
from headrace_events.messages.public import Alert, AssetUpdate, DeadLetter
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable
from headrace_server import retention
from tests.support.buses import values_in
from tests.support.history import at, run
from tests.support.in_process import awaiting_review


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(pruning, "BLOB_GRACE", timedelta(0))


@asynccontextmanager
async def pruner():
    async with connect(load_settings(None)) as installation, History.open(installation) as history:
        yield Pruner(installation, history)


def expire(prepare=lambda pruner: None):
    async def work():
        async with pruner() as it:
            prepare(it)
            return await it.expire(timedelta(0), datetime.now(UTC))

    return asyncio.run(work())


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives a client that has no cache yet."""
    numbers = count()

    def client():
        monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / f"cache-{next(numbers)}"))
        return Client()

    return client


def test_a_prune_that_stops_at_any_write_loses_nothing_and_the_next_one_finishes(
    client, fresh, monkeypatch
):
    monkeypatch.setattr(trimming, "_RECORDS_PER_TRIM", 4)
    held = awaiting_review(client)
    document = client.show(held)

    def stop_at(number):
        writes = count()

        def failing(write):
            async def call(*arguments):
                if next(writes) == number:
                    raise Unreachable("Stopped.")
                return await write(*arguments)

            return call

        def prepare(it):
            bus = it.installation.bus
            bus.publish, bus.trim = failing(bus.publish), failing(bus.trim)

        return prepare

    for number in count():
        client.start("report", wait=True)
        try:
            expire(stop_at(number))
            break
        except Unreachable:
            with fresh() as other:
                assert other.show(held) == document
                assert [each.id for each in other.runs() if not each.state.ended] == [held]
                assert len(other.workflows()) == 3

    assert number > 10
    with fresh() as other:
        assert [each.id for each in other.runs()] == [held]
        other.approve(held)
        assert other.wait(held).state == "success"


def test_retention_removes_what_prune_leaves(client, fresh):
    client.emit("orders", id="first")
    client.wait(next(client.watch("ingest", from_start=True)).run_id)
    held = awaiting_review(client)
    client.pause("report")

    async def send_a_bad_update():
        async with pruner() as it:
            await it.installation.bus.publish([Record(Partition("asset-updates", 0), None, b"?")])

    asyncio.run(send_a_bad_update())
    client.pause("ingest")
    client.prune(0)
    client.emit("orders", id="first")
    client.prune(0)  # by its end, the trigger service has read the update
    assert (client.pending("ingest"), len(client.dead_letters())) == ([], 1)
    assert {"pause", "deploy", "prune"} <= {each.verb for each in client.audit()}
    client.replay(client.dead_letters()[0].id, dismiss=True)

    expire()

    with fresh() as other:
        for each in (client, other):
            assert each.dead_letters() == []
            assert [(it.verb, it.subject) for it in each.audit()] == [("start", held)]
            assert len(each.workflows()) == 3


def test_an_event_that_is_a_dead_letter_stays_until_somebody_deals_with_it(client, fresh):
    async def publish():
        async with pruner() as it:
            update = it.installation.record(AssetUpdate("orders", "first")).value
            blob = await it.installation.blobs.put(update)
            await it.installation.publish(
                DeadLetter("event", at(0), "trigger", "Bad.", "asset-updates", value_blob=blob),
                DeadLetter("message", at(0), "notifier", "Not delivered."),
            )

    async def stored():
        async with pruner() as it:
            return [each.id async for _, each in it.installation.read_whole(topics.DEAD_LETTERS)]

    asyncio.run(publish())
    expire()
    expire()
    with fresh() as other:
        assert [each.id for each in other.dead_letters()] == ["event"]
        other.replay("event")
        assert other.wait(next(other.watch("ingest", from_start=True)).run_id).state == "success"
    expire()
    assert asyncio.run(stored()) == []


def test_a_prune_says_that_it_has_left_large_values_that_are_too_new(client, monkeypatch):
    async def store():
        async with pruner() as it:
            await it.installation.blobs.put(bytes(2**21))

    asyncio.run(store())
    with monkeypatch.context() as patch:
        patch.setattr(pruning, "BLOB_GRACE", timedelta(minutes=10))
        assert "Up to 2 MiB of large values" in client.prune(0).held_back
    pruned = client.prune(0)
    assert (pruned.held_back, pruned.freed_bytes // 2**20) == (None, 2)


def test_a_local_topic_that_no_workflow_reads_is_trimmed(client):
    async def extent_after(records):
        async with pruner() as it, it.installation.bus.user_topic("clicks") as topic:
            await topic.produce([(None, b"1")] * records)
            return await topic.extent()

    assert asyncio.run(extent_after(5)).starts == {0: 0}
    expire()
    assert asyncio.run(extent_after(1))[1:] == ({0: 5}, {0: 6})


def test_a_cache_that_is_emptied_during_a_prune_does_not_pass_for_one_with_no_runs(client, fresh):
    held = awaiting_review(client)

    def prepare(it):
        read = it.history.pruning.versions_of_runs

        async def empty_and_read():
            for table in ("runs", "identity"):
                query = f"DELETE FROM {table}"
                await it.history._database.write(lambda db, query=query: db.execute(query).close())
            return await read()

        it.history.pruning.versions_of_runs = empty_and_read

    with pytest.raises(Unreachable, match="Prune again"):
        expire(prepare)
    with fresh() as other:
        assert other.show(held).tasks["review"].state == "waiting"


async def test_a_prune_by_hand_goes_on_when_its_cache_is_emptied(client):
    await asyncio.to_thread(client.start, "report", wait=True)
    async with pruner() as it:
        read = it.history.pruning.versions_of_runs

        async def empty_once_and_read():
            it.history.pruning.versions_of_runs = read
            await it.history._database.write(local_copy._empty)
            return await read()

        it.history.pruning.versions_of_runs = empty_once_and_read
        assert (await it.prune(timedelta(0))).runs == 1
    assert [each.detail for each in client.audit() if each.verb == "prune"] == ["1 runs"]


def test_a_service_that_starts_with_a_clock_years_ahead_prunes_nothing(client, monkeypatch):
    ended = client.start("report", wait=True).id
    passes = []

    class Ahead(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(days=2000)

    monkeypatch.setattr(retention, "datetime", Ahead)
    monkeypatch.setattr(pruning, "datetime", Ahead)
    monkeypatch.setattr(retention, "_LONGEST_PAUSE_SECONDS", 0.01)

    async def prune_three_times():
        async with pruner() as it:
            with pytest.raises(ZeroDivisionError):
                await retention.keep_pruning(
                    it.installation,
                    timedelta(hours=1),
                    lambda: passes.append(1) or 1 / (4 - len(passes)),
                )
            return await kept_history.values(it.installation.bus, "trusted-time")

    assert asyncio.run(prune_three_times())
    assert [each.id for each in client.runs()] == [ended]


async def test_a_record_from_a_clock_that_was_years_ahead_holds_no_others_back(
    tmp_path, monkeypatch
):
    async with connect(load_settings(None, bus=str(tmp_path)), create=True) as installation:
        bus, alerts = installation.bus, Partition("alerts", 0)
        for time in (1, 10**9, 2, 100, 3):
            with monkeypatch.context() as patch:
                patch.setattr("time.time", lambda time=time: time)
                await installation.publish(Alert(str(time), at(time), "flow", "late", ""))
        span = trimming.Span(at(50), at(200))
        rules = {"alerts": lambda record, _: not span.is_old(record)}

        await trimming.Trimmer(bus, span, rules, lambda: None).trim(alerts, 5)

        assert len(await values_in(bus, alerts)) == 2
        whole = [each.id async for _, each in installation.read_whole(topics.ALERTS)]
        assert whole == ["1000000000", "100", "3"]


async def test_what_the_notifier_has_not_read_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(unread, "QUICK_SECONDS", 0.01)
    async with connect(load_settings(None, bus=str(tmp_path)), create=True) as installation:
        await installation.publish(run("a", "failed", 5), run("b", "failed", 9))
        assert (await unread.by_notifier(installation, has_subscribers=False)) == ({}, None)
        assert (await unread.by_notifier(installation, has_subscribers=True)).since == at(5)

        async with installation.bus.own(Partition("notifier-state", 0), tmp_path) as owner:
            await owner.commit([], {"positions": msgspec.json.encode({"run-status": 1})})
        assert (await unread.by_notifier(installation, has_subscribers=True)).since == at(9)
