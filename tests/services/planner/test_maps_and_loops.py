"""Maps and loops."""

import json

import pytest

from headrace import Asset, group, sleep, task, workflow
from headrace_events.messages.attempts import (
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    TaskReady,
)
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import CancelRun, RunRequest
from headrace_model import limits
from headrace_model.spec import DONE
from headrace_planner.core import maps, run_context, state
from headrace_planner.core.state import MAP_WINDOW
from tests.support.cores import only
from tests.support.planning import SKIP, Planning, failure, success


@task
def source(): ...


@task
def each(item, other=None): ...


@task
def total(results): ...


@workflow
def fan():
    total(each.options(outlets=[Asset("done")]).map(source()))


def fanned_out(items):
    world = Planning(fan).start()
    world.end("source", items if isinstance(items, Result) else success(items))
    return world


def test_the_planner_keeps_nothing_of_a_finished_runs_request():
    world = fanned_out([1])
    shared = world.driver.machine.core._caches.shared
    assert [each for each in shared if isinstance(each, RunRequest)]
    world.end("each[0]", success(1))
    world.end("total", success(1))
    assert not [each for each in shared if isinstance(each, RunRequest)]


def test_results_are_listed_in_item_order_whatever_order_they_end_in():
    world = fanned_out(["a", "b", "c"])
    assert [world.item(ready) for ready in world.out.values()] == ["a", "b", "c"]
    for index in (2, 0, 1):
        assert not only(AssetUpdate, world.messages)
        world.end(f"each[{index}]", success(index * 10))
    assert world.result("each") == [0, 10, 20]
    assert world.running() == ["total"]
    assert [update.asset for update in only(AssetUpdate, world.messages)] == ["done"]


def test_a_map_over_nothing_gives_an_empty_list_and_the_run_goes_on():
    world = fanned_out([])
    assert (world.result("each"), world.running()) == ([], ["total"])


def test_skipped_items_are_left_out_even_if_that_is_all_of_them():
    world = fanned_out([1, 2])
    world.finish(lambda ready: SKIP if ready.task.startswith("each") else success())
    assert (world.result("each"), world.state()) == ([], "success")


def test_a_failed_item_lets_the_others_finish_and_then_fails_the_map():
    world = fanned_out([1, 2])
    world.end("each[0]", failure("bad row"))
    assert world.running() == ["each[1]"]
    world.end("each[1]")
    assert world.status("each").error == "1 of 2 items failed. each[0] failed: bad row"
    assert (world.states()["total"], world.state()) == ("upstream_failed", "failed")
    assert not only(AssetUpdate, world.messages)


@pytest.mark.parametrize(
    ("items", "error"),
    [
        ({"a": 1}, "was given an object"),
        ("abc", "was given text"),
        (None, "was given None"),
        ([0] * (limits.MAP_ITEMS + 1), "100,001 items, past the limit of 100,000"),
    ],
    ids=["dict", "text", "none", "too many"],
)
def test_what_cannot_be_mapped_over_fails_the_map_by_name(items, error):
    world = fanned_out(items)
    assert error in world.status("each").error
    assert world.state() == "failed"


def test_concurrency_bounds_the_open_items():
    @workflow
    def flow():
        each.options(concurrency=2).map(range(4))

    world = Planning(flow).start()
    assert world.running() == ["each[0]", "each[1]"]
    world.end("each[1]")
    assert world.running() == ["each[0]", "each[2]"]


def test_zip_and_product():
    @workflow
    def flow():
        each.options(name="zipped").map([1, 2], ["a", "b"])
        each.options(name="crossed").product([1, 2], ["a", "b"])
        each.options(name="uneven").zip([1, 2], ["a"])

    world = Planning(flow).start()
    items = {task: world.item(ready) for (_, task), ready in world.out.items()}
    assert [items[f"zipped[{n}]"] for n in range(2)] == [[1, "a"], [2, "b"]]
    assert [items[f"crossed[{n}]"] for n in range(4)] == [[1, "a"], [1, "b"], [2, "a"], [2, "b"]]
    assert "lengths are [2, 1]" in world.status("uneven").error


def test_a_skip_or_failure_stays_inside_its_item_of_a_group():
    @group
    def shop(name):
        return {"name": name, "sum": total(each.map(source()))}

    @workflow
    def flow():
        total(shop.options(allow_failure=True).map(["x", "y", "z"]))

    world = Planning(flow).start()
    world.end("shop.source[0]", SKIP)
    world.end("shop.source[1]", success([1, 2]))
    world.end("shop.source[2]", success([3]))
    assert world.running() == ["shop.each[1][0]", "shop.each[1][1]", "shop.each[2][0]"]
    world.finish(lambda ready: success(7))
    assert world.result("shop") == [{"name": "y", "sum": 7}, {"name": "z", "sum": 7}]

    world = Planning(flow).start()
    world.end("shop.source[0]", failure())
    world.finish(lambda ready: success([1]))
    assert world.states()["shop.total[0]"] == "upstream_failed"
    assert world.states()["shop.total[1]"] == "success"
    assert (world.states()["shop"], world.state()) == ("failed", "success")


def test_a_huge_map_is_expanded_and_cancelled_in_bounded_transactions():
    world = fanned_out(list(range(3000)))
    assert len(world.out) == MAP_WINDOW
    assert max(ready.work.size for ready in world.out.values()) < 1000  # its item, not the list
    world.send(CancelRun("fan", "r", "Enough."))
    assert len(world.withdrawn) == MAP_WINDOW
    world.finish(lambda ready: Result(Outcome.CANCELLED))
    assert world.state() == "cancelled"
    assert world.driver.largest_transaction < 600


@pytest.fixture
def small_steps(monkeypatch):
    """A window of three items, which are gathered two at a time."""
    for module in (state, run_context):
        monkeypatch.setattr(module, "MAP_WINDOW", 3)
    monkeypatch.setattr(maps, "ITEMS_READ_PER_STEP", 2)


def test_a_window_limits_the_items_that_are_queued_and_not_those_that_run(small_steps):
    world = fanned_out(list(range(7)))
    for index in range(7):
        assert len(world.out) == min(index + 3, 7)
        world.send(AttemptStarted(world.out["r", f"each[{index}]"].attempt, world.driver.now, "a"))
    world.finish(lambda ready: success(*ready.attempt.indexes))
    assert world.result("each") == list(range(7))


def test_items_that_wait_without_a_slot_are_all_opened_at_once(small_steps):
    @group
    def later(item):
        sleep("1h") >> each(item)

    @workflow
    def flow():
        later.map(range(8))

    assert list(Planning(flow).start().states().values()).count("waiting") == 8


def test_items_held_up_at_their_second_task_do_not_hold_up_the_first_of_others(small_steps):
    @group
    def both(item):
        total(each(item))

    @workflow
    def flow():
        both.map(range(8))

    world = Planning(flow).start()
    for index in range(8):
        world.end(f"both.each[{index}]")
    assert world.running() == [f"both.total[{index}]" for index in range(8)]


@pytest.mark.parametrize(
    ("ends", "result", "error"),
    [
        ({}, [0, 1, 2, 3, 4], None),
        ({0: SKIP, 1: SKIP, 4: SKIP}, [2, 3], None),
        (
            {2: failure("early"), 4: failure("late")},
            None,
            "2 of 5 items failed. each[2] failed: early",
        ),
    ],
)
def test_a_map_is_gathered_in_steps_that_survive_a_crash(small_steps, ends, result, error):
    world = fanned_out(list(range(5)))
    for index in range(4):
        world.end(f"each[{index}]", ends.get(index, success(index)))
    last = world.out.pop(("r", "each[4]")).attempt
    world.note(world.driver.feed(AttemptEnded(last, world.driver.now, ends.get(4, success(4)))))
    for _ in range(2):
        assert world.states()["each"] == "running"
        world.driver.restore()
        world.note(world.driver.fire_one())
    assert world.status("each").error == error
    assert error or world.result("each") == result


def test_what_all_items_share_is_stored_once():
    @workflow
    def flow():
        each.map(range(50), other=source())

    world = Planning(flow).start()
    world.end("source", success("x" * 40_000))
    assert max(ready.work.size for ready in only(TaskReady, world.messages)) < 1000
    assert sum(b"xxx" in data for data in world.driver.blobs.values()) == 1


def test_results_too_large_to_list_fail_only_a_task_that_takes_them():
    world = fanned_out([0, 1])
    large = world.driver.pack(json.dumps("x" * (limits.VALUE_BYTES // 2)).encode())
    for index in (0, 1):
        world.end(f"each[{index}]", Result(Outcome.SUCCEEDED, large))
    assert world.states()["each"] == "success"
    assert "past the limit of 16 MiB" in world.work(world.out["r", "total"]).upstream["each"].error


@workflow
def looping():
    total(source.repeat(until=bool, max=3))


def run_pass(world, index, result, *, done):
    world.end(f"source[{index}]", success(result))
    world.end(f"source:until[{index}]", success(chosen=(DONE,) if done else ()))


def test_a_loop_runs_until_its_result_is_good_and_each_pass_sees_the_last():
    world = Planning(looping).start()
    run_pass(world, 0, "first", done=False)
    assert world.work(world.out["r", "source[1]"]).previous.json == '"first"'
    run_pass(world, 1, "second", done=True)
    assert (world.result("source"), world.running()) == ("second", ["total"])


def test_a_loop_fails_at_its_max():
    world = Planning(looping).start()
    for index in range(3):
        run_pass(world, index, None, done=False)
    assert "in 3 passes" in world.status("source").error
    assert world.state() == "failed"


@pytest.mark.parametrize(("result", "state"), [(failure(), "failed"), (SKIP, "skipped")])
def test_a_pass_that_does_not_succeed_ends_the_loop(result, state):
    world = Planning(looping).start()
    world.end("source[0]", result)
    assert (world.states()["source"], world.running()) == (state, [])


def test_items_are_sent_only_the_part_of_a_result_that_they_take():
    @workflow
    def flow():
        plan = source()
        each.map(plan["files"], other=plan["region"])

    world = Planning(flow).start()
    world.end("source", success({"files": ["x" * 1000] * 20, "region": "eu"}))
    work = world.work(world.out["r", "each[0]"])
    assert work.upstream == {}
    assert '{"type":"literal","value":"eu"}' in work.task.json


def test_a_loop_whose_result_failed_as_allowed_fails_and_calls_back():
    @workflow(defaults={"on_failure": print})
    def flow():
        group(lambda: source.options(allow_failure=True)(), name="g").repeat(until=bool, max=3)

    world = Planning(flow).start()
    world.end("g.source[0]", failure())
    assert world.running() == ["g.source:on_failure[0]", "g:on_failure"]
    world.finish()
    assert world.state() == "failed"
