"""A backfill's chain: each dependant runs once for each of its own periods."""

import pytest

from headrace import Asset, Cron, RunFinished, run_workflow, shell, wait_for_run, workflow
from headrace_events.messages.cause import Cause
from headrace_events.messages.operations import CancelBackfill, RepairRun, SetPaused
from headrace_events.messages.public import AssetUpdate
from headrace_model import limits
from tests.support.chains import Chain

HOURS = Asset("hours", period="hour", timezone="Europe/Paris")
DAYS = Asset("days", period="day", timezone="Europe/Paris")
TWO_DAYS = ["2025-10-26", "2025-10-27"]  # the first has 25 hours


def flow(name, on=None, *outlets, **options):
    return workflow(lambda: shell("true", outlets=list(outlets)), name=name, on=on, **options)


def warehouse(*more, **options):
    hourly, daily = flow("hourly", None, HOURS), flow("daily", HOURS.complete("day"), DAYS)
    chain = Chain(hourly, daily, flow("monthly", DAYS.complete("month")), *more, **options)
    for day in range(1, 32):
        if (date := f"2025-10-{day:02}") not in TWO_DAYS:
            chain.publish(AssetUpdate("days", partition=date))
    return chain.settle()


def dates(first, last):
    return [f"2025-10-{day:02}" for day in range(first, last + 1)]


def cancel(chain, backfill, root="hourly"):
    chain.publish(CancelBackfill("request", root, "ana", backfill))
    chain.settle()


@pytest.mark.parametrize("seed", range(3))
def test_each_dependant_runs_once_a_period_in_any_order_and_through_crashes(seed):
    chain = warehouse(
        flow("trend", DAYS.trailing(7)),
        flow("diamond", HOURS.complete("day") & DAYS),
        flow("either", DAYS | RunFinished("daily"), overlap="skip"),
        partitions=1 + seed,
        seed=seed,
        crashes=0.02,
    )
    expected = {"monthly": ["2025-10"], "trend": dates(26, 31)}
    expected |= dict.fromkeys(("daily", "diamond", "either"), TWO_DAYS)
    for _ in ("fills a gap", "corrects every hour"):
        live = len(chain.of("daily", None))
        backfill = chain.backfill("hourly", *TWO_DAYS, concurrency=3)
        assert chain.expected == expected
        chain.settle()
        assert {name: chain.of(name, backfill) for name in expected} == expected
        assert len(chain.of("hourly", backfill)) == 49
        assert len(chain.of("daily", None)) == live
        events = chain.events(chain.statuses("daily")[-2])
        assert [chain.runs[each["run_id"]].backfill for each in events] == [backfill] * 25
        assert not any(each.get("context") for each in events)
        assert not chain.leftovers()


@pytest.mark.parametrize("seed", range(3))
def test_a_diamond_without_periods_is_joined_date_by_date(seed):
    chain = Chain(
        flow("nightly", Cron("0 6 * * *"), "raw"),
        flow("left", Asset("raw"), "a"),
        flow("right", RunFinished("nightly"), "b"),
        flow("both", Asset("a") & Asset("b")),
        seed=seed,
    )
    chain.publish(AssetUpdate("a", "live"))
    backfill = chain.backfill("nightly", "2025-12-01", "2025-12-03")
    ticks = [f"2025-12-0{day}T06:00:00+00:00" for day in (1, 2, 3)]
    assert chain.expected == dict.fromkeys(("left", "right", "both"), ticks)
    assert {name: chain.settle().of(name, backfill) for name in chain.expected} == chain.expected
    chain.publish(AssetUpdate("b", "live too"))
    last = chain.settle().statuses("both")[-1]
    assert ([it["id"] for it in chain.events(last)], last.backfill) == (["live", "live too"], None)


def test_hours_that_update_one_day_give_its_follower_one_run():
    hourly = flow("hourly", Cron("5 * * * *", timezone="Europe/Paris", period="hour"), DAYS)
    chain = Chain(hourly, flow("daily", DAYS, overlap="coalesce"))
    backfill = chain.backfill("hourly", *TWO_DAYS)
    assert chain.settle().of("daily", backfill) == TWO_DAYS


def test_a_childs_outlets_are_part_of_the_chain():
    parent = workflow(
        lambda: run_workflow("child"), name="parent", on=Cron("5 * * * *", period="hour")
    )
    days = Asset("days", period="day")
    chain = Chain(parent, flow("child", None, days), flow("daily", days))
    backfill = chain.backfill("parent", "2025-10-01T22", "2025-10-02T01")
    assert chain.settle().of("daily", backfill) == dates(1, 2)


def test_a_failed_hour_holds_nothing_and_its_repair_runs_what_follows():
    chain = warehouse()
    chain.fails = lambda run: run.partition == "2025-10-27T07"
    first = chain.backfill("hourly", *TWO_DAYS)
    assert chain.settle().of("daily", first) == TWO_DAYS[:1]  # the other lacks an hour
    assert not chain.leftovers()
    chain.fails = lambda run: False
    (failed,) = (run for run in chain.statuses("hourly") if run.state == "failed")
    chain.publish(RepairRun("request", "hourly", "ana", failed.run_id))
    assert (chain.settle().of("daily", first), chain.of("monthly", first)) == (
        TWO_DAYS,
        ["2025-10"],
    )

    chain.fails = lambda run: run.partition == "2025-10-27T23"
    second = chain.backfill("hourly", *TWO_DAYS)
    assert chain.settle().of("daily", second) == TWO_DAYS  # for the corrections that were made
    assert not chain.leftovers()


def test_a_live_update_is_not_held_and_the_held_run_cites_it():
    chain = warehouse()
    chain.backfill("hourly", *TWO_DAYS)
    chain.settle().blocks = lambda run: run.partition == "2025-10-27T23"
    backfill = chain.backfill("hourly", *TWO_DAYS)
    chain.settle().publish(AssetUpdate("hours", "late", "2025-10-26T05"))
    assert (chain.settle().of("daily", None), chain.of("daily", backfill)) == (TWO_DAYS[:1], [])
    chain.blocks = lambda run: False
    assert chain.settle().of("daily", backfill) == TWO_DAYS
    events = chain.events(chain.statuses("daily")[-2])
    assert {each["partition"]: each["id"] for each in events}["2025-10-26T05"] == "late"


@pytest.mark.parametrize("during", ["hourly", "daily"])
def test_a_cancel_stops_the_chain_and_history_shows_the_runs_that_are_owed(during):
    chain = warehouse(partitions=2)
    chain.backfill("hourly", *TWO_DAYS)
    stuck = {"hourly": "2025-10-27T02", "daily": "2025-10-27"}[during]
    chain.settle().blocks = lambda run: run.partition == stuck
    backfill = chain.backfill("hourly", *TWO_DAYS)
    cancel(chain.settle(), backfill)
    cancelled = {name: chain.of(name, backfill, "cancelled") for name in ("daily", "monthly")}
    assert (
        cancelled
        == {
            "hourly": {"daily": TWO_DAYS, "monthly": []},
            "daily": {"daily": TWO_DAYS[1:], "monthly": ["2025-10"]},
        }[during]
    )
    assert all(run.state.ended for run in chain.runs.values())
    assert not chain.leftovers()

    chain.blocks = lambda run: False
    owed = chain.statuses("daily")[-1]
    assert owed.reason == "Cancelled by ana."
    chain.publish(RepairRun("request", "daily", "ana", owed.run_id))
    assert chain.settle().of("monthly", backfill) == ["2025-10"]
    cancel(chain, backfill)
    assert "has ended" in chain.replies[-1].refusal


def test_the_chain_goes_on_when_the_client_was_killed_while_requesting():
    chain = warehouse()
    backfill = chain.backfill("hourly", *TWO_DAYS, is_cut_short=True)
    assert chain.settle().of("daily") == []
    assert chain.settle(60).of("daily", backfill) == TWO_DAYS


def test_a_paused_dependant_holds_up_no_other_and_runs_once_a_period_when_resumed():
    chain = warehouse()
    chain.backfill("hourly", *TWO_DAYS)
    chain.settle().publish(SetPaused("request", "daily", "ana", True))
    backfill = chain.settle().backfill("hourly", *TWO_DAYS)
    assert chain.settle().of("daily", backfill) == []
    assert "backfill-chain" not in chain.leftovers()
    chain.publish(SetPaused("request", "daily", "ana", False))
    assert chain.settle().of("daily", backfill) == TWO_DAYS
    assert not chain.leftovers()


def test_a_dependant_that_a_deploy_removes_holds_up_no_other():
    hourly, report = flow("hourly", None, HOURS), flow("report", HOURS.complete("day") | DAYS)
    chain = Chain(hourly, flow("daily", HOURS.complete("day"), DAYS), report)
    chain.blocks = lambda run: run.partition == "2025-10-27T23"
    backfill = chain.backfill("hourly", *TWO_DAYS)
    chain.settle().deploy(hourly, report)
    chain.blocks = lambda run: False
    assert (chain.settle().of("daily"), chain.of("report", backfill)) == ([], TWO_DAYS)
    assert not chain.leftovers()


def test_a_dependant_that_the_backfill_waits_for_is_not_held():
    def body():
        shell("true", outlets=[DAYS]) >> wait_for_run("check")

    chain = Chain(workflow(body, name="load"), flow("check", DAYS))
    backfill = chain.backfill("load", *TWO_DAYS)
    assert chain.settle().of("load", backfill) == chain.of("check", backfill) == TWO_DAYS


def test_a_dependant_keeps_within_its_own_limit():
    chain = Chain(
        flow("load", None, DAYS),
        flow("careful", DAYS, max_concurrent_runs=1),
    )
    chain.blocks = lambda run: run.workflow == "careful"
    chain.backfill("load", *TWO_DAYS, concurrency=5)
    assert [run.state for run in chain.settle().statuses("careful")] == ["running", "queued"]
    assert all(each.background for each in chain.ready)


def test_events_that_do_not_fit_in_one_run_go_to_a_second(monkeypatch):
    monkeypatch.setattr(limits, "BATCH_BYTES", 5000)
    chain = Chain(flow("hourly", Cron("5 * * * *", period="hour"), DAYS), flow("daily", DAYS))
    chain.backfill("hourly", "2025-10-01T00", "2025-10-01T20")
    counts = [len(chain.events(run)) for run in chain.settle().statuses("daily")]
    assert (len(counts), sum(counts)) == (2, 21)


def test_a_long_backfill_is_released_in_small_steps():
    chain = Chain(flow("load", None, DAYS), flow("next", DAYS))
    backfill = chain.backfill("load", "2025-01-01", "2025-05-31")
    assert len(chain.settle().of("next", backfill)) == 151
    assert chain.triggers[0].largest_transaction < 200


def test_updates_that_one_run_makes_with_their_own_data_get_a_run_each():
    chain = Chain(flow("load", None, DAYS), flow("send", DAYS))
    chain.blocks = lambda run: run.workflow == "load"
    backfill = chain.backfill("load", "2025-10-01", "2025-10-01")
    (run,) = chain.settle().statuses("load")
    cause = Cause(run.logical_time, run.timezone, run.period, backfill)
    for data in ('"ana"', '"bo"'):
        chain.publish(AssetUpdate("days", None, run.partition, data, run.run_id, cause))
    assert chain.settle().statuses("send") == []
    chain.blocks = lambda run: False
    runs = chain.settle().statuses("send")
    assert [chain.events(run)[0]["data"] for run in runs] == ["ana", "bo"]
