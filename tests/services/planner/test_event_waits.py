"""`wait_for_event`: when events came decides, and never when they are read."""

import pytest

from headrace import group, sleep, task, wait_for_event, workflow
from headrace_events.messages.operations import RepairRun, SetPaused
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.runs import CancelRun
from headrace_events.messages.trigger_inbox import CatchUp
from tests.support.cores import only
from tests.support.listening import DAY, HOUR, MINUTE, PAYMENTS, REFUSALS, Listening
from tests.support.planning import build, failure, success

WAIT = "wait_for_event"


@task
def work(*inputs): ...


def flow_of(body, **options):
    return workflow(body, name="flow", max_runs_per_key=9, **options)


def waiting(trigger=PAYMENTS, timeout="1h", **options):
    return Listening(flow_of(lambda: wait_for_event(trigger, timeout=timeout, **options)))


def test_it_holds_no_slot_says_what_it_waits_for_and_gives_the_data():
    world = waiting().order("a").order("b")
    assert world.out == {}
    assert world.status(WAIT, "a").reason == (
        "for an event with the key 'a' from topic payments key_by('data.order'), "
        "until 2026-03-01T13:00:00+00:00"
    )
    id = world.read(PAYMENTS, "a", cents=5)
    assert world.result(WAIT, "a") == {"order": "a", "cents": 5}
    assert id in world.status(WAIT, "a").values
    assert (world.state("a"), world.state("b")) == ("success", "running")


def test_no_key_is_taken_for_the_start_of_another():
    keys = ["a", "a/", 'a"/', "a/b", "ab", "read"]
    for paid in keys:
        world = waiting()
        world.read(PAYMENTS, paid)
        assert [key for key in keys if world.order(key).state(key) == "success"] == [paid]


@pytest.mark.parametrize("key", [42, 42.0, "42"])
def test_a_key_from_a_task_is_compared_as_text(key):
    world = Listening(flow_of(lambda: wait_for_event(PAYMENTS, key=work()["id"]))).start()
    world.end("work", success({"id": key}))
    world.read(PAYMENTS, 42)
    assert world.state() == "success"


@pytest.mark.parametrize(("value", "cause"), [(None, "not null"), ([1], "not a list")])
def test_a_result_that_is_no_key_fails_the_wait(value, cause):
    world = Listening(flow_of(lambda: wait_for_event(PAYMENTS, key=work()))).start()
    world.end("work", success(value))
    assert cause in world.status(WAIT).error
    assert world.rows() == []


def test_a_run_with_no_key_fails_the_wait():
    assert "this run has none" in waiting().start().status(WAIT).error


def test_each_item_of_a_map_waits_for_its_own_key():
    @group
    def each(order):
        return wait_for_event(PAYMENTS, key=order)["cents"]

    world = Listening(flow_of(lambda: each.map(["a", "b"]))).start()
    world.read(PAYMENTS, "b", cents=2)
    world.read(PAYMENTS, "a", cents=1)
    assert world.result("each") == [1, 2]


@pytest.mark.parametrize(("came", "state"), [(-10 * MINUTE, "success"), (-601, "running")])
def test_an_event_counts_up_to_the_lookback(came, state):
    world = waiting()
    world.read(PAYMENTS, "a", came)
    assert world.order("a").state("a") == state


def test_an_order_that_was_lag_for_hours_finds_the_payment_that_followed_it():
    world = waiting()
    world.read(PAYMENTS, "a", came=1)
    world.advance(20 * HOUR)
    assert world.order("a", came=0).state("a") == "success"


def test_a_slow_task_costs_its_run_no_event_for_days():
    world = Listening(flow_of(lambda: work() >> wait_for_event(PAYMENTS))).order("a")
    world.read(PAYMENTS, "a")
    world.advance(6 * DAY)
    world.end("work", run_id="a")
    assert world.state("a") == "success"


def test_a_pause_keeps_events_for_the_runs_still_to_come():
    world = waiting()
    world.tell_triggers(SetPaused("1", "flow", "someone", paused=True))
    world.read(PAYMENTS, "a")
    world.advance(3 * DAY + 10 * MINUTE - 1)
    world.tell_triggers(SetPaused("2", "flow", "someone", paused=False))
    world.advance(MINUTE)
    assert world.order("a", came=0).state("a") == "success"


def test_a_pause_holds_back_no_event_that_a_run_waits_for():
    world = waiting().order("a")
    world.tell_triggers(SetPaused("1", "flow", "someone", paused=True))
    world.read(PAYMENTS, "a")
    assert world.state("a") == "success"


@pytest.mark.parametrize(("came", "state"), [(49 * MINUTE, "running"), (51 * MINUTE, "success")])
def test_a_sleep_moves_the_lookback_on(came, state):
    world = Listening(flow_of(lambda: sleep("20m") >> sleep("40m") >> wait_for_event(PAYMENTS)))
    world.order("a").advance(came)
    world.read(PAYMENTS, "a")
    world.advance(HOUR)
    assert world.state("a") == state


def test_it_times_out_and_names_the_event():
    world = waiting().order("a")
    world.advance(HOUR - 1)
    assert world.state("a") == "running"
    world.advance(1)
    assert world.states("a") == {WAIT: "timed_out"}
    assert "after 1h of waiting for an event with the key 'a'" in world.status(WAIT, "a").error
    assert world.rows() == []


@pytest.mark.parametrize(("came", "state"), [(HOUR, "success"), (HOUR + 1, "timed_out")])
@pytest.mark.parametrize("timer_is_first", [True, False])
def test_after_an_outage_only_an_event_that_came_in_time_counts(came, state, timer_is_first):
    world = waiting().order("a")
    world.behind.add("payments")
    world.down_for(2 * HOUR)
    if timer_is_first:
        world.advance(0)
        assert "events from before may be unread" in world.status(WAIT, "a").reason
        world.down_for(1)
    world.read(PAYMENTS, "a", came)
    world.catch_up()
    world.advance(0)
    assert world.states("a") == {WAIT: state}


def test_many_timeouts_share_a_question_and_a_later_one_is_asked_again():
    world = waiting()
    for number in range(250):
        world.order(str(number))
    world.advance(MINUTE)
    world.order("last")
    world.behind.add("payments")
    world.advance(2 * HOUR)
    assert len(only(CatchUp, world.messages)) == 2  # the first confirmed the source
    world.catch_up()
    assert {status.state for status in world.runs.values()} == {"failed"}
    assert world.rows() == []


def test_of_two_sources_the_earlier_event_wins_though_it_is_read_later():
    world = waiting(PAYMENTS | REFUSALS).order("a")
    world.behind.add("refusals")
    world.advance(10)
    world.read(PAYMENTS, "a", came=5)
    world.read(REFUSALS, "a", came=4, why="no funds")
    world.catch_up()
    assert world.result(WAIT, "a")["why"] == "no funds"


def test_one_event_ends_every_wait_for_its_key_in_bounded_steps():
    world = Listening(flow_of(lambda: wait_for_event(PAYMENTS, key="all")))
    for number in range(450):
        world.order(str(number))
    world.read(PAYMENTS, "all")
    assert {status.state for status in world.runs.values()} == {"success"}
    assert world.driver.largest_transaction < 2000


def test_waits_in_a_row_take_one_event_each_and_waits_side_by_side_the_same():
    def flow():
        wait_for_event(PAYMENTS, name="first") >> wait_for_event(PAYMENTS, name="second")
        wait_for_event(PAYMENTS, name="beside")

    world = Listening(flow_of(flow))
    for number in (1, 2, 3):
        world.read(PAYMENTS, "a", number=number)
    world.order("a")
    assert [world.result(it, "a")["number"] for it in ("first", "second", "beside")] == [1, 2, 1]


def test_each_pass_of_a_loop_takes_the_next_event():
    @group
    def instalment():
        return wait_for_event(PAYMENTS)

    flow = flow_of(lambda: instalment.repeat(until=lambda paid: False, max=9))
    world = Listening(flow).order("a")
    for number in (1, 2, 3):
        world.read(PAYMENTS, "a", number=number)
    world.finish(lambda ready: success(chosen=()))
    waits = [(name, it.state) for (_, name), it in world.tasks.items() if WAIT in name]
    assert [state for _, state in waits] == ["success"] * 3 + ["waiting"]
    assert [world.result(name, "a")["number"] for name, _ in waits[:3]] == [1, 2, 3]


def test_a_run_does_not_take_the_event_that_started_it():
    world = waiting()
    id = world.read(PAYMENTS, "a")
    assert world.order("a", id=id, name="payments").state("a") == "running"


def test_a_repair_keeps_the_event_that_a_wait_took():
    world = Listening(flow_of(lambda: work(wait_for_event(PAYMENTS)))).order("a")
    world.read(PAYMENTS, "a")
    world.end("work", failure(), "a")
    world.advance(30 * DAY)
    world.send(RepairRun("1", "flow", "someone", "a"))
    assert world.running("a") == ["work"]


def test_a_repair_of_a_timeout_finds_the_event_that_came_too_late():
    world = waiting().order("a")
    world.advance(2 * HOUR)
    world.read(PAYMENTS, "a")
    world.advance(HOUR)
    world.send(RepairRun("1", "flow", "someone", "a"))
    assert world.state("a") == "success"


@pytest.mark.parametrize("after", [None, flow_of(lambda: wait_for_event(REFUSALS))])
def test_a_wait_whose_trigger_is_no_longer_read_fails_and_says_so(after):
    world = Listening(flow_of(lambda: work() >> wait_for_event(PAYMENTS))).order("a").order("b")
    world.end("work", run_id="a")
    world.deploy(after and build(after))
    world.end("work", run_id="b")
    for run in "ab":
        assert "a deploy removed that trigger" in world.status(WAIT, run).error
    assert world.rows() == world.rows("reading") == []


def test_a_bad_event_is_a_dead_letter_and_ends_no_wait():
    world = waiting().order("a")
    world.read(PAYMENTS, None)
    (letter,) = only(DeadLetter, world.messages)
    assert "key_by('data.order') failed" in letter.reason
    assert world.state("a") == "running"


def test_nothing_is_left_once_runs_are_pruned_and_events_have_expired():
    world = waiting().order("paid").order("cancelled").order("overdue")
    for number in range(700):
        world.read(PAYMENTS, f"quiet-{number}")
    world.read(PAYMENTS, "paid")
    world.send(CancelRun("flow", "cancelled", "Not wanted."))
    world.behind.add("payments")
    world.advance(HOUR)
    world.send(CancelRun("flow", "overdue", "Not wanted."))
    assert world.rows("listener", "unfinished") == []
    world.prune()
    world.advance(DAY)
    assert world.rows() == []


def test_a_run_that_never_ends_keeps_events_for_a_week_at_most():
    world = waiting(timeout=None).order("a")
    world.read(PAYMENTS, "b")
    world.advance(7 * DAY + 10 * MINUTE)
    assert world.rows("kept", "expiring", "timer/") == []


def test_a_large_event_keeps_its_blob_until_it_expires():
    world = waiting()
    world.read(PAYMENTS, "a", text="x" * 100_000)
    (kept,) = world.prune()
    assert world.order("a").status(WAIT, "a").result_blob.id == kept
    world.advance(2 * DAY)
    assert world.prune() == []
