"""In `up` the services share the console's event loop, so a long read must keep giving it back."""

import asyncio
from datetime import UTC, datetime

import msgspec

from headrace.history.runs import Runs
from headrace_events.messages.public import TaskStatus
from headrace_model.states import TaskState


async def test_other_tasks_run_while_those_of_a_large_run_are_read():
    def row(n):
        at = datetime.now(UTC)
        status = TaskStatus("id", at, "fan", "run", f"t[{n}]", TaskState.SUCCESS, "t", (n,), "v")
        return msgspec.json.encode(status), None, None

    def rows(query, *_):
        return [row(n) for n in range(10_000)] if "FROM attempts" in query else []

    reading, turns = asyncio.create_task(Runs(rows, None, None).tasks("run")), 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)

    assert len(reading.result()) == 10_000
    assert turns >= 10
