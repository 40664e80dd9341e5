"""What is found on a real bus: nothing after ordinary upkeep, and each kind of loss."""

import asyncio
import os
from contextlib import suppress

import pytest

from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.messages.operations import Action, VariableSet
from headrace_events.messages.public import Alert
from headrace_events.messages.runs import CancelRun
from headrace_events.processor import ways_out
from headrace_events.processor.examination import Cause, Subject, examine
from headrace_events.processor.partitions import run_service
from headrace_events.processor.service import Service
from headrace_events.processor.step import Core
from headrace_events.records import MAX_RECORD_BYTES, Partition, Record
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import Unreachable
from tests.support.damage import cut_embedded

INPUT, STATE = Partition("run-requests", 0), Partition("planner-state", 0)
SUBJECT = Subject("planner", STATE, [topics.RUN_REQUESTS])
embedded = pytest.mark.parametrize("bus_address", ["embedded"], indirect=True)


class Echo(Core):
    def handle(self, step, event):
        step.emit(Alert("", step.now, "w", "echo", event.reason))


ECHO = Service("planner", topics.PLANNER_STATE, SUBJECT.inputs, lambda *_: Echo(), int)


@pytest.fixture
async def installation(bus_address, namespace, tmp_path):
    settings = Settings(bus=bus_address, namespace=namespace, partitions=1, cache_dir=str(tmp_path))
    async with connect(settings, create=True) as installation:
        yield installation


async def say(installation, *words):
    await installation.publish(*(CancelRun("w", "r", each) for each in words))


async def serve_until(installation, word):
    """Gives every alert's reason, once one has this word."""
    task = asyncio.create_task(run_service(installation, ECHO, asyncio.Event()))
    reasons = []
    try:
        async with installation.bus.read({Partition("alerts", 0): 0}) as reader:
            while not any(word in each for each in reasons):
                reasons += [encoding.decode(each).reason for each in await reader.read(5)]
    finally:
        await cancel_and_wait(task)
    return reasons


async def test_markers_aborts_and_trimming_are_no_loss(installation, tmp_path):
    bus, other = installation.bus, Partition("trigger-state", 0)
    committed, aborted = (installation.record(CancelRun("w", "r", it)) for it in ("one", "never"))
    async with bus.own(other, tmp_path) as owner:
        await owner.commit([committed], {})
        with suppress(Unreachable):
            await owner.commit([aborted, Record(other, b"k", os.urandom(2 * MAX_RECORD_BYTES))], {})
    async with bus.own(other, tmp_path) as owner:
        await owner.commit([installation.record(CancelRun("w", "r", "two"))], {})
    await serve_until(installation, "two")
    found = await examine(installation, SUBJECT)
    for offset in range(found.checkpoint.positions[INPUT].offset + 1):
        await bus.trim({INPUT: offset})
        assert (await examine(installation, SUBJECT)).disagreements == []
    await say(installation, "three")
    assert await serve_until(installation, "three") == ["one", "two", "three"]


@embedded
async def test_a_lost_end_that_was_written_over_is_read_exactly(installation):
    await say(installation, "one", "two", "three")
    await serve_until(installation, "three")
    cut_embedded(installation.bus.address, "run-requests", 1)
    await say(installation, "four", "five", "six")
    assert await serve_until(installation, "six") == ["one", "two", "three", "four", "five", "six"]


@embedded
@pytest.mark.parametrize(
    ("way", "handled"), [("resume", ["new"]), ("reread", ["old", "new"]), ("skip", [])]
)
async def test_each_way_out_of_a_long_loss_does_what_it_says(installation, way, handled):
    await say(installation, "old", *["lost"] * 20, "last")
    await serve_until(installation, "last")
    cut_embedded(installation.bus.address, "run-requests", 1)
    await say(installation, "new")
    found = await examine(installation, SUBJECT)
    assert found.obstacles == [(INPUT, Cause.CHANGED)]

    audit = Action("id", installation.now(), "me", "doctor", "run-requests")
    await ways_out.take(installation, found, found.obstacles[0], way, audit)
    await say(installation, "after")
    assert (await serve_until(installation, "after"))[22:] == [*handled, "after"]


@embedded
async def test_input_that_was_deleted_unread_stops_the_partition(installation):
    await say(installation, "one", "two")
    await installation.bus.trim({INPUT: 1})
    (alert,) = await serve_until(installation, "doctor")
    assert "run-requests has lost records that the planner had not read" in alert


@embedded
async def test_variables_follow_a_log_that_has_lost_its_end(installation):
    await installation.publish(VariableSet("kept", "1"), VariableSet("lost", "2"))
    assert await installation.variables.current() == {"kept": 1, "lost": 2}
    cut_embedded(installation.bus.address, "variables", 1)
    await installation.publish(VariableSet("a", "3"), VariableSet("b", "4"))
    assert await installation.variables.current() == {"kept": 1, "a": 3, "b": 4}
