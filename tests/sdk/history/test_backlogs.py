import json

import pytest

from tests.support.history import at, run


def tick(time, state, now, **more):
    event = {"id": "1", "kind": "cron", "name": "", "data": {}, "time": at(time).isoformat()}
    return run(f"r{time}", state, now, events=json.dumps([event]), **more)


async def test_a_repaired_run_waits_from_its_repair(history, publish):
    await publish(run("a", "queued", 1), run("a", "failed", 2), run("a", "queued", 50, repairs=1))
    await publish(run("b", "queued", 60), run("c", "queued", 5, "other"), run("d", "running", 3))
    found = [(it.workflow, it.runs, it.since) for it in history.backlogs.largest_first(at(70))]
    assert found == [("daily", 2, at(50)), ("other", 1, at(5))]


@pytest.mark.parametrize(
    ("starts", "queued", "more", "is_falling_behind"),
    [
        ((100, 200), (120, 180), {}, True),
        ((190, 200), (120, 180), {}, False),  # it is catching up
        ((100, 110), (120, 180), {}, True),  # it was, but its latest run does not end
        ((100, 200), (120,), {}, False),
        ((100, 200), (120, 180), {"backfill": "b"}, False),
    ],
)
async def test_a_schedule_falls_behind_when_its_runs_start_ever_later(
    history, publish, starts, queued, more, is_falling_behind
):
    await publish(tick(0, "running", starts[0]), tick(60, "running", starts[1]))
    await publish(*(tick(time, "queued", time, **more) for time in queued))
    (backlog,) = history.backlogs.largest_first(at(210), "daily")
    assert backlog.is_falling_behind == is_falling_behind
