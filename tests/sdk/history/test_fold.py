"""How statuses are folded in batches, and when a copy that nobody asks is brought up to date."""

import asyncio
import sqlite3
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from headrace.history import fold, local_copy
from headrace_events import topics
from headrace_events.records import Delivery, Partition
from headrace_events.system.aio import run_together
from headrace_model.states import RunState, TaskState
from tests.support.history import run, task

RUN_IDS = st.sampled_from(["r1", "r2"])
TIMES = st.integers(1, 1000)
STATUSES = st.one_of(
    st.builds(run, RUN_IDS, st.sampled_from(RunState), TIMES, logical=TIMES),
    st.builds(
        task,
        st.sampled_from(["map", "item"]),
        st.sampled_from(TaskState),
        TIMES,
        st.integers(1, 2),
        RUN_IDS,
        starts_over=st.sampled_from([False, False, False, True]),
    ).map(lambda it: replace(it, within=("map",)) if it.task == "item" else it),
)


def numbered(messages):
    origin = Delivery(Partition("", 0), 0, None, None, ())
    return [(origin._replace(offset=at), each) for at, each in enumerate(messages)]


def folded(batches):
    """The rows, and how many times a row was written."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(fold.SCHEMA)
        for batch in batches:
            fold.fold(connection, batch, {})
        queries = (f"SELECT * FROM {table} ORDER BY rowid" for table in ("runs", "attempts"))
        return [connection.execute(each).fetchall() for each in queries], connection.total_changes


@given(st.lists(STATUSES, min_size=5, max_size=30), st.integers(0, 30))
def test_history_is_the_same_however_it_is_cut_into_batches(statuses, cut):
    records = numbered(statuses)
    assert folded([records[:cut], records[cut:]])[0] == folded([each] for each in records)[0]


def test_a_batch_writes_one_row_for_each_run_and_attempt():
    states = ("queued", "running", "success")
    statuses = [it for state in states for it in (run("r1", state, 1), task("load", state, 1))]
    assert folded([numbered(statuses)])[1] == 2


async def test_keeping_up_waits_for_a_burst_to_pass_unless_it_is_long(
    installation, history, monkeypatch
):
    monkeypatch.setattr(local_copy, "_KEEP_UP_SECONDS", 0)
    monkeypatch.setattr(local_copy, "_NEW_RECORDS_WHEN_BUSY", 2)
    monkeypatch.setattr(local_copy, "_MOST_RECORDS_PUT_OFF", 10)
    (partition,) = installation.partitions(topics.RUN_STATUS)
    arrivals, ends, folded_before_look = [3, 3, 3, 3, 3, 1, 0], installation.bus.ends, []
    has_looked = asyncio.Event()

    async def look(partitions):
        if len({each.topic for each in partitions}) > 1:  # and so it is not catching up
            folded_before_look.append(history.positions([partition])[partition])
            if arrivals:
                await installation.publish(*[run("r1", "running", 1)] * arrivals.pop(0))
            else:
                has_looked.set()
        return await ends(partitions)

    monkeypatch.setattr(installation.bus, "ends", look)
    await run_together(history.keep_up(), has_looked.wait())
    assert folded_before_look[:7] == [0, 0, 0, 0, 12, 12, 16]
