import msgspec
import pytest
from msgspec import UNSET

from headrace import empty, workflow
from headrace.history.local_copy import History
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.installation.blobs import Blobs
from headrace_model.errors import UsageError
from tests.support import counting
from tests.support.history import at, deployment, run, task
from tests.support.planning import build


def ids(history, limit=-1, **wanted):
    return [each.run_id for each in history.runs.statuses(RunFilter(**wanted), limit)]


async def test_a_run_has_its_latest_state_and_the_time_of_each_step(history, publish):
    await publish(run("r1", "queued", 1), run("r1", "running", 2), run("r1", "failed", 5))

    assert history.runs.times(RunFilter(), 9) == [("r1", "failed", 1, 2, 5, 0, 0, None)]


async def test_a_repair_keeps_the_start_and_takes_away_the_end(history, publish):
    await publish(run("r1", "running", 1), run("r1", "failed", 2))
    await publish(run("r1", "running", 7, repairs=1))

    assert history.runs.times(RunFilter(), 9) == [("r1", "running", 1, 1, None, 5, 0, None)]


async def test_a_run_is_found_by_a_long_enough_start_of_its_id(history, publish):
    await publish(run("abcd11", "queued", 1), run("abcd22", "queued", 2))

    assert history.runs.find("abcd1").run_id == "abcd11"
    assert history.runs.find("abc") is None
    with pytest.raises(UsageError, match="Several runs"):
        history.runs.find("abcd")


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, ["r3", "r2", "r1"]),
        ({"limit": 1}, ["r3"]),
        ({"id": "r2"}, ["r2"]),
        ({"workflows": ["hourly"]}, ["r2"]),
        ({"workflows": []}, []),
        ({"states": ["queued", "failed"]}, ["r3", "r2"]),
        ({"requested": (at(1), at(1))}, ["r1"]),
        ({"logical": (at(20), None)}, ["r3", "r2"]),
        ({"backfill": "b1"}, ["r3"]),
        ({"has_started": True}, ["r1"]),
        ({"before": "r3"}, ["r2", "r1"]),
        ({"text": "OURL"}, ["r2"]),
        ({"text": "%"}, []),
        ({"text": "eu", "workflows": ["daily"], "states": ["running"]}, ["r1"]),
    ],
)
async def test_runs_are_filtered_and_come_newest_first(history, publish, wanted, expected):
    await publish(run("r1", "running", 1, logical=10, partition="EU"))
    await publish(run("r2", "failed", 2, "hourly", logical=20))
    await publish(run("r3", "queued", 2, logical=30, backfill="b1"))

    assert ids(history, **wanted) == expected


async def test_runs_are_counted_by_state(history, publish):
    await publish(
        run("r1", "success", 1),
        run("r2", "queued", 2, backfill="b1"),
        run("r3", "queued", 3, backfill="b1"),
        run("r4", "running", 4),
    )

    assert history.runs.count_since(3) == {"queued": 1, "running": 1}
    assert history.runs.count_of_backfill("b1") == {"queued": 2}
    assert history.runs.active() == [("queued", "daily", 2, 2), ("running", "daily", 1, 4)]


async def test_a_document_has_every_task_with_its_attempts_and_items(history, publish):
    @workflow
    def daily():
        empty("load") >> empty("fan") >> empty("report")

    spec = msgspec.json.encode(build(daily)).decode()
    await publish(
        deployment("shop", 0, "c0ffee", spec, daily="v1"),
        run("r1", "running", 1, events="[]"),
        task("load", "running", 2),
        task("load", "waiting", 3, retry_at=at(4), error="boom"),
        task("load", "running", 4, 2),
        task("load", "success", 5, 2, result="[1]"),
        task("fan[0]", "running", 6, within=("fan",)),
    )

    document = await history.runs.document("r1")

    load, fan, report = document.tasks.values()
    assert document.commit == "c0ffee"
    assert (load.state, load.result) == ("success", [1])
    assert (load.started_at, load.ended_at) == (at(4), at(5))
    assert [(each.state, each.error) for each in load.history] == [
        ("failed", "boom"),
        ("success", None),
    ]
    assert fan.items["fan[0]"].state == "running"
    assert report.state == "pending"


async def test_two_readers_of_one_file_fold_each_record_once(installation, history, publish):
    partition = installation.partition_for(topics.RUN_STATUS, "daily")
    await publish(run("r1", "running", 1))
    async with installation.bus.read({partition: 0}) as reader:
        batch, read_to = await reader.read(5), dict(reader.positions)
    await publish(run("r1", "success", 2))

    async with History.open(installation) as slower:
        await slower.fold_in(batch, read_to, {partition: 0})

    assert history.runs.find("r1").state == "success"
    assert history.positions([partition])[partition] == read_to[partition] + 1


@pytest.mark.parametrize("more", [{}, {"workflows": ["daily"], "states": ["queued"]}])
async def test_runs_are_found_by_key_through_an_index(history, publish, more):
    await publish(*(run(id, "queued", 1, key=key) for id, key in (("r1", "a%"), ("r2", "ab"))))

    assert ids(history, key="a%", **more) == ["r1"]
    where, values = RunFilter(key="a%", **more)._sql()
    query = f"EXPLAIN QUERY PLAN SELECT id FROM runs WHERE {where} ORDER BY requested_at DESC"
    assert "runs_by_key" in str(history.runs._rows(query, *values))


async def test_a_document_without_large_values_reads_no_blob(installation, history, publish):
    blob = await Blobs(installation.bus, 1).put(b'"' + b"x" * (2**20 - 2) + b'"')
    await publish(run("r1", "skipped", 1, events="[]"))
    await publish(
        task("big", "success", 2, result_blob=blob), task("small", "success", 2, result="1")
    )
    with counting.reads() as reads:
        tasks = (await history.runs.document("r1", large_values=False)).tasks
    assert (tasks["big"].result, tasks["small"].result, reads.bytes["blobs"]) == ("(1 MiB)", 1, 0)
    assert (tasks["big"].result_bytes // 2**20, tasks["small"].result_bytes) == (1, UNSET)
    assert len((await history.runs.document("r1")).tasks["big"].result) == 2**20 - 2


async def test_a_coalesced_run_is_found_by_the_tick_that_it_moved_to(history, publish):
    await publish(run("r1", "queued", 1, logical=100))
    await publish(run("r1", "running", 2, logical=200))

    assert history.runs.ids(RunFilter(logical=(at(200), at(200)))) == ["r1"]


@pytest.mark.parametrize(
    ("later", "stands"),
    [
        ([("success", {"logical": 100})], None),
        ([("success", {"logical": 10, "partition": "today", "backfill": "b"})], None),
        ([("success", {"logical": 10})], "r0"),
        ([("failed", {"backfill": "b"})] * 9 + [("success", {"logical": 10})], "r0"),
        ([("failed", {"logical": 10, "backfill": "b"})], "r1"),
    ],
)
async def test_a_success_for_an_earlier_time_does_not_make_up_for_a_failure(
    history, publish, later, stands
):
    await publish(run("r0", "failed", 100, logical=100, partition="today"))
    await publish(
        *(run(f"r{n}", state, 100 + n, **more) for n, (state, more) in enumerate(later, 1))
    )

    assert getattr(history.runs.standing_failure("daily"), "run_id", None) == stands


@pytest.mark.parametrize("at_once", [True, False])
async def test_a_repair_adds_no_idle_time_and_keeps_earlier_parameters(history, publish, at_once):
    statuses = [
        run("r1", "running", 1, params='{"n":0}'),
        run("r1", "failed", 4, params='{"n":0}'),
        run("r1", "queued", 100, repairs=1, params='{"n":1}'),
        run("r1", "cancelled", 150, repairs=1, params='{"n":1}'),
        run("r1", "queued", 200, repairs=2, params='{"n":2}'),
        run("r1", "running", 300, repairs=2, params='{"n":2}'),
        run("r1", "success", 302, repairs=2, params='{"n":2}'),
    ]
    for batch in [statuses] if at_once else zip(statuses):
        await publish(*batch)

    assert history.runs.times(RunFilter(), 1)[0].seconds(now=999) == 3 + 2
    assert [history.runs.params_in_pass(statuses[-1], n)["n"] for n in range(3)] == [0, 1, 2]
