"""The processor loop on a real bus, with a core that just echoes."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
import structlog
from msgspec import Struct

from headrace_events import topics
from headrace_events.clock import Reading
from headrace_events.codec import batches, encoding
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.messages.public import Alert, TaskStatus
from headrace_events.messages.runs import CancelRun
from headrace_events.processor import housekeeping, inputs, loop, partitions
from headrace_events.processor.examination import Subject, examine
from headrace_events.processor.partitions import run_service
from headrace_events.processor.service import Service
from headrace_events.processor.step import Core, Table
from headrace_events.records import Delivery, Partition, Record
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import NewerFormat, Unreachable
from headrace_model.states import TaskState
from tests.support.buses import refuse_next_commit

COUNTS = Table("count", int)
INPUT = Partition(topics.RUN_REQUESTS.name, 0)


class Alarm(Struct, tag=True):
    reason = "alarm"


class Echo(Core):
    is_upgraded = False

    def handle(self, step, event):
        count = (step.get(COUNTS, "n") or 0) + 1
        step.put(COUNTS, "n", count)
        if event.reason == "only a status":
            step.emit(TaskStatus("id", step.now, "w", "r", "t", TaskState.RUNNING, "t", (), "v", 1))
            return
        step.emit(Alert(str(count), step.now, "w", "echo", event.reason))
        if event.reason == "set an alarm":
            step.set_timer("alarm", step.now + timedelta(minutes=30), Alarm())
        elif event.reason == "raise":
            raise KeyError("a fault")
        elif event.reason == "newer" and not self.is_upgraded:
            raise NewerFormat("Upgrade.")
        elif event.reason == "too large":
            step.emit(Alert("", step.now, "w", "echo", "x" * 2_000_000))


ECHO = Service("echo", topics.PLANNER_STATE, [topics.RUN_REQUESTS], lambda *_: Echo(), Alarm)
SUBJECT = Subject("echo", Partition(topics.PLANNER_STATE.name, 0), ECHO.inputs)


@pytest.fixture
async def installation(bus_address, namespace, tmp_path):
    settings = Settings(bus=bus_address, namespace=namespace, partitions=1, cache_dir=str(tmp_path))
    async with connect(settings, create=True) as installation:
        yield installation


@asynccontextmanager
async def serving(installation):
    task = asyncio.create_task(run_service(installation, ECHO, asyncio.Event()))
    try:
        yield
    finally:
        await cancel_and_wait(task)


async def say(installation, *words):
    await installation.publish(*(CancelRun("w", "r", each) for each in words))


async def heard(installation, count, topic=topics.ALERTS):
    messages = []
    async with installation.bus.read({Partition(topic.name, 0): 0}) as reader:
        while len(messages) < count:
            messages += map(encoding.decode, await reader.read(5))
    return messages


async def test_a_bad_event_becomes_a_dead_letter_changes_nothing_and_blocks_nothing(installation):
    await say(installation, "first", "raise", "too large")
    await installation.bus.publish([Record(INPUT, None, b"garbage" * 100_000)])
    await say(installation, "last")
    async with serving(installation):
        echoes = await heard(installation, 2)
        fault, large, garbage = await heard(installation, 3, topics.DEAD_LETTERS)
    assert [(each.id, each.reason) for each in echoes] == [("1", "first"), ("2", "last")]
    assert "KeyError('a fault')" in fault.reason
    assert "too large for the bus" in large.reason
    assert await installation.blobs.get(garbage.value_blob) == b"garbage" * 100_000


async def say_in_one_batch(installation, *words):
    members = [batches.member(INPUT, b"w", CancelRun("w", "r", each)) for each in words]
    (batch,) = batches.gather(members)
    await installation.bus.publish([batch])


async def test_each_member_of_a_batch_that_fails_is_a_dead_letter_of_its_own(installation):
    await say_in_one_batch(installation, "first", "raise", 7, "raise", "last")
    async with serving(installation):
        echoes = await heard(installation, 2)
        letters = await heard(installation, 3, topics.DEAD_LETTERS)
    assert [(each.id, each.reason) for each in echoes] == [("1", "first"), ("2", "last")]
    assert len({each.id for each in letters}) == 3
    assert "not a valid CancelRun" in letters[1].reason
    again = Delivery(INPUT, 0, None, letters[2].value, ())
    assert encoding.decode_all(again) == [CancelRun("w", "r", "raise")]


async def test_a_batch_may_span_transactions_and_their_owners(installation, monkeypatch):
    commit, commits = loop._finish_commit, []

    async def lose_the_answer(committing):
        commits.append(await commit(committing))
        if len(commits) == 1:
            raise Unreachable("no answer")

    monkeypatch.setattr(loop, "_finish_commit", lose_the_answer)
    monkeypatch.setitem(vars(ECHO), "batch_entries", 5)
    await say_in_one_batch(installation, *"abcdefghij")
    await say(installation, "last")
    async with serving(installation):
        echoes = await heard(installation, 11)
    assert [each.reason for each in echoes] == [*"abcdefghij", "last"]
    assert len(commits) >= 2


async def test_an_upgrade_goes_on_from_the_member_that_needed_it(installation, monkeypatch):
    await say_in_one_batch(installation, "first", "newer", "last")
    async with serving(installation):
        await heard(installation, 1)
    monkeypatch.setattr(Echo, "is_upgraded", True)
    async with serving(installation):
        echoes = await heard(installation, 3)
    assert [each.reason for each in echoes] == ["first", "newer", "last"]


async def test_after_downtime_a_due_timer_waits_for_the_input_in_the_log(installation, monkeypatch):
    async with serving(installation):
        await say(installation, "set an alarm")
        await heard(installation, 1)
    await say(installation, *["backlog"] * 5000)

    later = Reading(datetime.now(UTC) + timedelta(hours=1), 0, "after a reboot")
    monkeypatch.setattr(installation, "read_clock", lambda: later)
    async with serving(installation):
        echoes = await heard(installation, 5002)
    assert [each.reason for each in echoes[-2:]] == ["backlog", "alarm"]
    assert [int(each.id) for each in echoes] == list(range(1, 5003))


async def test_a_commit_of_unknown_outcome_is_neither_lost_nor_doubled(installation, monkeypatch):
    commit, outcomes = loop._finish_commit, ["lost", "landed"]

    async def unreliable(committing):
        outcome = outcomes.pop() if outcomes else None
        committing.close() if outcome == "lost" else await commit(committing)
        if outcome:
            raise Unreachable("no answer")

    monkeypatch.setattr(loop, "_finish_commit", unreliable)
    async with serving(installation):
        for count, word in enumerate("abc", start=1):
            await say(installation, word)
            echoes = await heard(installation, count)
    assert [(each.id, each.reason) for each in echoes] == [("1", "a"), ("2", "b"), ("3", "c")]
    assert not outcomes


@pytest.mark.parametrize("bus_address", ["embedded"], indirect=True)
async def test_a_service_forgets_input_whose_commit_failed(installation, monkeypatch):
    monkeypatch.setattr(partitions, "_RETRY_SECONDS", 0)
    async with serving(installation):
        await say(installation, "a")
        await heard(installation, 1)
        refuse_next_commit(installation.bus)
        with pytest.raises(Unreachable):
            await say(installation, "lost")
        await say(installation, "b")
        echoes = await heard(installation, 2)
    assert [(each.id, each.reason) for each in echoes] == [("1", "a"), ("2", "b")]


async def test_ignored_input_waits_for_other_input_and_no_longer(installation, monkeypatch):
    monkeypatch.setattr(inputs, "_IDLE_SECONDS", 3600)
    monkeypatch.setattr(inputs, "_IGNORED_INPUT_SECONDS", 3600)
    has_looked = asyncio.Event()

    def ignores(core, topic, key):
        has_looked.set()
        return key == b"other"

    monkeypatch.setattr(Echo, "ignores", ignores)
    async with serving(installation):
        await installation.publish(CancelRun("other", "r", "ignored"))
        await has_looked.wait()
        await say(installation, "wanted")
        (echo,) = await heard(installation, 1)
    assert (echo.id, echo.reason) == ("1", "wanted")


async def test_a_status_is_committed_though_no_more_input_comes(installation, monkeypatch):
    monkeypatch.setattr(inputs, "_IDLE_SECONDS", 3600)
    async with serving(installation):
        await say(installation, "only a status")
        (status,) = await heard(installation, 1, topics.TASK_STATUS)
    assert status.state is TaskState.RUNNING


async def test_a_newer_peers_record_pauses_the_partition_and_is_kept(installation):
    await say(installation, "before")
    (offset,) = await installation.bus.publish([Record(INPUT, None, b"\xc3\x01" + b"\1" * 12)])
    await say(installation, "after")
    state = Partition(ECHO.changelog.name, 0)
    for start in (0, offset):
        async with installation.bus.own(state, installation.cache_folder()) as owner:
            checkpoint = (await examine(installation, SUBJECT, owner.state)).checkpoint
            assert checkpoint.positions[INPUT].offset == start
            async with installation.bus.read({INPUT: start}) as reader:
                log = structlog.get_logger()
                with pytest.raises(NewerFormat, match="Upgrade"):
                    await loop.Processor(
                        installation, ECHO, 0, owner, reader, checkpoint, log
                    ).run()
    assert [each.reason for each in await heard(installation, 1)] == ["before"]


async def test_consumed_input_is_trimmed(installation, monkeypatch):
    monkeypatch.setattr(inputs, "_IDLE_SECONDS", 0.01)
    monkeypatch.setattr(housekeeping, "_REPORT_SECONDS", 0.01)
    monkeypatch.setattr(loop, "TRIM_SECONDS", 0)
    await say(installation, "a", "b")
    ends = await installation.bus.ends([INPUT])

    async def is_kept():
        async with installation.bus.read({INPUT: 0}) as reader:
            return any([batch async for batch in reader.until(ends)])

    assert await is_kept()
    async with serving(installation):
        while await is_kept():
            await asyncio.sleep(0)
        await say(installation, "c")
        assert [each.reason for each in await heard(installation, 3)] == ["a", "b", "c"]
