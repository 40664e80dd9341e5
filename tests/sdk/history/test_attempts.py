from headrace.history.attempts import latest_by_task
from headrace_model.states import TaskState
from tests.support.history import at, run, task


def item(index, state, time, attempts=1, **more):
    return task(f"fan[{index}]", state, time, attempts, node="fan.one", within=("fan",), **more)


async def test_each_attempt_has_its_own_times_and_a_retried_one_has_failed(history, publish):
    await publish(
        task("load", "queued", 1),
        task("load", "running", 2),
        task("load", "waiting", 5, retry_at=at(9)),
        task("load", "queued", 9, 2),
        task("other", "running", 9),
    )

    attempts = history.attempts.of_tasks("r1", ["load"])

    assert [(it.state, it.queued_at, it.started_at, it.ended_at) for it in attempts] == [
        ("failed", 1, 2, 5),
        ("queued", 9, None, None),
    ]
    assert history.attempts.states("r1", ["load"]) == {"load": "queued"}
    assert history.attempts.has_more_than("r1", 2)
    assert not history.attempts.has_more_than("r1", 3)


async def test_only_the_latest_attempt_of_an_item_is_counted_and_listed(history, publish):
    await publish(
        item(0, "waiting", 1, retry_at=at(2)),
        item(1, "failed", 1),
        item(2, "success", 1),
        item(0, "success", 2, 2),
    )

    def listed(state, offset, limit):
        found = history.attempts.of_nodes("r1", ["fan.one"], "fan/", state, offset, limit)
        return [each.status.task for each in found]

    counts = {"success": 2, "failed": 1}
    assert history.attempts.count_inner_nodes("r1") == {"fan.one": counts}
    assert history.attempts.count("r1", ["fan.one"], None) == counts
    assert history.attempts.count("r1", ["fan.one"], "other/") == {}
    assert listed(None, 1, 1) == ["fan[1]"]
    assert listed("success", 0, 9) == ["fan[0]", "fan[2]"]


async def test_a_map_that_starts_over_forgets_its_items(history, publish):
    await publish(item(0, "failed", 1), task("fan", "running", 2, starts_over=True))

    assert history.attempts.task_names("r1") == {"fan"}


async def test_a_task_waits_until_it_has_a_later_attempt(history, publish):
    await publish(
        task("ask", "waiting", 1, reason="for approval: Ship?"),
        task("nap", "waiting", 1, reason="until noon"),
        task("load", "waiting", 1, reason="retry soon"),
        task("load", "running", 2, 2),
        task("ask", "waiting", 1, run_id="r2", reason="for approval: Ship?"),
    )

    assert sorted(each.task for each in history.attempts.waiting("r1")) == ["ask", "nap"]
    assert [each.task for each in history.attempts.waiting("r1", "for approval")] == ["ask"]
    await publish(run("r1", "running", 1))
    assert len(history.attempts.by_node(TaskState.WAITING)) == 2
    await publish(run("r1", "failed", 9))
    assert not history.attempts.by_node(TaskState.WAITING)


async def test_what_a_repair_has_not_reached_is_pending_for_pages_and_client(history, publish):
    async def states():
        attempts = history.attempts.of_tasks("r1", ["good", "bad"])
        shown = latest_by_task(attempts, history.runs.find("r1"))
        tasks = await history.runs.tasks("r1")
        assert [it.status.state for it in shown.values()] == [it.state for it in tasks.values()]
        return [each.state for each in tasks.values()]

    await publish(run("r1", "failed", 2), task("good", "success", 1), task("bad", "failed", 2))
    assert await states() == ["success", "failed"]
    await publish(run("r1", "running", 3, repairs=1))
    assert await states() == ["success", "pending"]
    await publish(task("bad", "failed", 4, 2, repairs=1))
    assert await states() == ["success", "failed"]
    # A task's status can be read before that of its run.
    await publish(task("bad", "running", 6, 3, repairs=2))
    assert await states() == ["success", "running"]
