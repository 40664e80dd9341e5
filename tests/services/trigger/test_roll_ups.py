"""`.complete`, `.trailing` and `fine & coarse`: which runs start, and with which events."""

import json
from datetime import UTC, date, datetime, timedelta

import msgspec
import pytest

from headrace import Asset, Cron, Topic, empty, workflow
from headrace_console.pages.views import attention, trigger_status
from headrace_events.messages.operations import DiscardEvents, SetPaused
from headrace_events.messages.public import Alert, DeadLetter
from headrace_events.messages.trigger_inbox import EventRouted
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.errors import DefinitionError
from headrace_model.periods import Calendar
from headrace_model.project_rules import check_together
from headrace_trigger.core import operations
from tests.support.cores import only
from tests.support.planning import build
from tests.support.triggering import DAY, HOUR, Triggering

CLICKS, VIEWS = Asset("clicks", period="hour"), Asset("views", period="hour")
RATES, TOTALS = Asset("rates", period="day"), Asset("totals", period="day")
DAILY = CLICKS.complete("day")


def hours(day="2026-02-05", numbers=range(24), segment=""):
    return [f"{day}T{number:02}{segment}" for number in numbers]


def send(world, partitions, asset="clicks"):
    """Each update has its partition as its id."""
    return [run for each in partitions for run in world.update(asset, each, each)]


def started(runs):
    return [run.partition for run in runs if not run.skip_because]


def cited(ids):
    return [f"({id})" for id in ids]


def state(world):
    definition = world.driver.machine.core.deployed["flow"].definition
    step = Step(world.driver.machine, world.driver.now)
    return operations.state_of(step, definition, with_events=True)


def test_23_hours_start_nothing_and_the_24th_starts_one_run_with_them_all():
    world = Triggering(DAILY)
    assert send(world, hours()[:0:-1]) == []
    assert state(world).pending == 23
    (run,) = send(world, hours()[:1])
    assert (run.partition, run.logical_time) == ("2026-02-05", datetime(2026, 2, 5, tzinfo=UTC))
    assert world.taken([run]) == [hours()]
    assert state(world).pending == 0


def test_a_correction_runs_the_day_again_and_cites_the_other_hours():
    world = Triggering(DAILY)
    send(world, hours())
    runs = world.update("clicks", "fix", "2026-02-05T01")
    assert world.taken(runs) == [[*cited(hours()[:1]), "fix", *cited(hours()[2:])]]


def test_a_version_that_is_replaced_before_any_run_shows_in_history():
    world = Triggering(DAILY)
    world.update("clicks", "draft", "2026-02-05T00")
    skipped, run = send(world, hours())
    assert world.taken([skipped, run]) == [["draft"], hours()]
    assert "A later update of 2026-02-05T00 replaced it" in skipped.skip_because


def test_each_segment_is_rolled_up_apart():
    world = Triggering(DAILY)
    assert send(world, hours(numbers=range(12), segment="/eu")) == []
    assert send(world, hours(numbers=range(12, 24), segment="/us")) == []
    assert started(send(world, hours(numbers=range(12, 24), segment="/eu"))) == ["2026-02-05/eu"]


@pytest.mark.parametrize(
    ("kind", "zone", "whole", "whole_zone", "name", "first", "count"),
    [
        ("hour", "Europe/Paris", "day", None, "2026-03-29", "2026-03-28T23:00Z", 23),
        ("hour", "Europe/Paris", "day", None, "2026-10-25", "2026-10-24T22:00Z", 25),
        ("hour", "Asia/Kolkata", "day", None, "2026-02-05", "2026-02-04T18:30Z", 24),
        ("hour", "UTC", "day", "America/New_York", "2026-11-01", "2026-11-01T04:00Z", 25),
        ("day", "UTC", "week", None, "2026-W53", "2026-12-28T00:00Z", 7),
        ("day", "UTC", "month", None, "2028-02", "2028-02-01T00:00Z", 29),
        ("month", "UTC", "year", None, "2026", "2026-01-01T00:00Z", 12),
    ],
)
def test_a_period_needs_just_the_parts_that_it_has(
    kind, zone, whole, whole_zone, name, first, count
):
    world = Triggering(Asset("clicks", kind, zone).complete(whole, whole_zone))
    parts = [Calendar(kind, zone).holding(datetime.fromisoformat(first))]
    while len(parts) < count:
        parts.append(parts[-1].next())
    assert send(world, map(str, [parts[0].previous(), *parts[:-1], parts[-1].next()])) == []
    runs = send(world, [str(parts[-1])])
    assert started(runs) == [name]
    assert world.taken(runs) == [list(map(str, parts))]


def test_trailing_runs_for_each_day_that_has_those_before_it_and_for_each_that_is_corrected():
    world, days = Triggering(TOTALS.trailing(3)), [f"2026-02-0{n}" for n in range(1, 7)]
    assert started(send(world, [*days[:2], *days[3:]], "totals")) == [days[5]]
    assert started(send(world, days[2:3], "totals")) == days[2:5]
    runs = world.update("totals", "fix", days[1])
    assert started(runs) == days[2:4]
    assert world.taken(runs) == [
        [*cited(days[:1]), "fix", *cited(days[2:3])],
        cited(["fix", *days[2:4]]),
    ]


def test_an_hour_joins_the_day_that_holds_it_whichever_comes_first():
    world = Triggering(CLICKS & RATES)
    assert send(world, [*hours(numbers=(7, 8)), "2026-02-06T00"]) == []
    assert state(world).missing == ["asset rates for 2026-02-05 and 2026-02-06"]
    runs = world.update("rates", "r", "2026-02-05") + send(world, hours(numbers=[9]))
    assert started(runs) == hours(numbers=(7, 8, 9))
    assert [ids[1] for ids in world.taken(runs)] == ["r", "(r)", "(r)"]
    runs = world.update("rates", "fix", "2026-02-05")
    assert started(runs) == hours(numbers=(7, 8, 9))
    assert [ids[1] for ids in world.taken(runs)] == ["fix", "(fix)", "(fix)"]


def test_hours_that_two_zones_name_differently_are_joined_by_their_time():
    world = Triggering(CLICKS & Asset("views", "hour", "Europe/Paris"))
    assert send(world, ["2026-02-05T07"]) + send(world, ["2026-02-05T07"], "views") == []
    assert started(send(world, ["2026-02-05T08"], "views")) == ["2026-02-05T07"]


def test_roll_ups_combine_with_and():
    world = Triggering(DAILY & VIEWS.complete("day") & RATES)
    assert send(world, hours()) + send(world, hours(), "views") == []
    assert started(world.update("clicks", "fix", "2026-02-05T23")) == []
    runs = world.update("rates", "r", "2026-02-05")
    assert world.taken(runs) == [[*hours()[:23], "fix", *hours(), "r"]]


def test_roll_ups_combine_with_or_and_with_a_tick():
    world = Triggering((DAILY & Cron("0 13 * * *")) | RATES)
    assert send(world, hours() + hours("2026-02-06", range(23))) == []
    assert started(world.update("rates", "r", "2026-02-05")) == ["2026-02-05"]
    assert world.taken(world.advance(HOUR)) == [[*hours(), "tick"]]


def test_an_hour_can_wait_for_its_whole_day():
    world = Triggering(VIEWS & DAILY)
    send(world, hours(numbers=(3, 4)), "views")
    assert started(send(world, hours())) == hours(numbers=(3, 4))


def test_an_update_that_the_filter_passes_over_is_no_part():
    world = Triggering(CLICKS.where("id != '2026-02-05T07'").complete("day"))
    assert send(world, hours()) == []
    assert started(world.update("clicks", "final", "2026-02-05T07")) == ["2026-02-05"]


def test_an_update_that_names_no_part_is_a_dead_letter():
    world = Triggering(DAILY)
    event = Event("1", "asset", "clicks", {}, world.driver.now, "yesterday")
    assert (
        world.send(EventRouted("flow", "asset clicks", msgspec.json.encode(event).decode())) == []
    )
    assert "is not an hour" in only(DeadLetter, world.messages)[0].reason


@pytest.mark.parametrize("is_read_late", [False, True])
def test_a_day_that_was_half_over_at_the_deploy_completes(is_read_late):
    world, earlier = Triggering(), hours("2026-02-04") + hours(numbers=range(12))
    if is_read_late:
        world.offset = 100
        world.deploy(DAILY)
    for offset, hour in enumerate(earlier):
        assert world.update("clicks", hour, hour, offset=offset) == []
    assert world.deploy(DAILY) == []
    assert state(world).missing[0].endswith("which lacks 2026-02-05T12 to T23")
    runs = send(world, hours()[12:])
    assert world.taken(runs) == [cited(hours()[:12]) + hours()[12:]]
    assert started(world.update("clicks", "fix", "2026-02-04T07")) == ["2026-02-04"]


def test_an_update_that_overtakes_the_earlier_ones_still_completes_its_day_and_no_other():
    world = Triggering()
    send(world, [hour for day in range(1, 10) for hour in hours(f"2026-02-0{day}")][:-1])
    world.driver.feed(world.deployment(DAILY))
    world.driver.fire_one()
    assert started(send(world, ["2026-02-09T23"])) == ["2026-02-09"]


def test_a_day_from_before_the_deploy_joins_the_hours_after_it():
    world = Triggering()
    world.update("rates", "r", "2026-02-05")
    send(world, ["2026-02-05T06"])
    assert world.deploy(CLICKS & RATES) == []
    assert world.taken(send(world, ["2026-02-05T07"])) == [["2026-02-05T07", "(r)"]]


def test_editing_a_roll_up_loses_no_part():
    world = Triggering(TOTALS.trailing(2))
    send(world, ["2026-02-01", "2026-02-02", "2026-02-04"], "totals")
    assert world.deploy(TOTALS.trailing(4)) == []
    runs = send(world, ["2026-02-03"], "totals")
    assert world.taken(runs) == [["(2026-02-01)", "(2026-02-02)", "2026-02-03", "2026-02-04"]]


def test_a_pause_holds_the_parts():
    world = Triggering(DAILY)
    world.send(SetPaused("1", "flow", "me", paused=True))
    assert send(world, hours()) == []
    assert world.taken(world.send(SetPaused("2", "flow", "me", paused=False))) == [hours()]


def test_a_discarded_part_is_missing_again_and_a_discarded_correction_starts_nothing():
    world = Triggering(DAILY & Cron("0 13 * * *"))
    send(world, hours())
    world.send(DiscardEvents("1", "flow", "me", ("2026-02-05T07",)))
    assert world.advance(HOUR) == []
    assert started(world.update("clicks", "again", "2026-02-05T07")) == ["2026-02-05"]
    world.update("clicks", "fix", "2026-02-05T08")
    world.send(DiscardEvents("2", "flow", "me", ("fix",)))
    assert world.advance(DAY) == []


def test_removing_the_workflow_leaves_nothing_of_its_joins():
    world = Triggering(DAILY & RATES)
    for day in range(1, 28):
        send(world, hours(f"2026-02-{day:02}"))
        send(world, [f"2026-02-{day:02}"][: day < 26], "rates")
    removal = world.deployment(None, name="other")
    assert len(world.send(removal)) == 48
    assert [key for key in world.driver.state if "flow" in key.split("/")] == []


def test_all_that_is_missing_is_named_as_ranges():
    world = Triggering(DAILY)
    send(world, hours(numbers={*range(24)} - {7, 8}))
    side = "asset clicks complete('day')"
    assert state(world).missing == [f"{side} for 2026-02-05, which lacks 2026-02-05T07 and T08"]
    send(world, hours("2026-02-06") + hours("2026-02-09", range(1, 24)))
    assert state(world).missing == [
        f"{side} for 2026-02-05, 2026-02-07 to 2026-02-09, "
        "which lack 2026-02-05T07 and T08, 2026-02-07T00 to 2026-02-09T00"
    ]


def test_the_console_names_the_missing_hours_and_asks_for_attention_once_the_day_has_ended():
    world = Triggering(DAILY)
    send(world, hours("2026-03-01", range(12)))
    term = trigger_status.term_of(DAILY.formula.leaf, state(world))
    assert term.facts == ["for 2026-03-01, which lacks 2026-03-01T12 to T23"]
    assert list(attention.pending_events([state(world)])) == []
    world.advance(DAY)
    assert len(list(attention.pending_events([state(world)]))) == 1


def test_periods_that_another_project_declares_must_fit_too():
    world = Triggering()
    world.deploy(RATES & Asset("other"))
    world.deploy(Asset("other", "day", "Europe/Paris"), name="second", project="second")
    world.deploy(Asset("other", "hour", "Europe/Paris"), name="third", project="third")
    assert list(world.driver.machine.core.deployed) == ["flow", "third"]


def test_a_tick_for_a_day_joins_the_roll_up_of_that_day_and_of_no_other():
    world = Triggering(DAILY & Cron("0 13 * * *", period="day"))
    send(world, hours("2026-02-27") + hours("2026-02-28"))
    assert started(world.advance(HOUR)) == ["2026-02-28"]
    assert started(world.update("clicks", "fix", "2026-02-28T07")) == ["2026-02-28"]


def test_a_plain_join_names_every_partition_that_waits():
    world = Triggering(Asset("a") & Asset("b"))
    send(world, [str(date(2026, 1, 1) + timedelta(n)) for n in range(40) if n != 3] + ["x"], "a")
    assert state(world).missing == [
        "asset b for 2026-01-01 to 2026-01-03, 2026-01-05 to 2026-02-09, x"
    ]


def test_a_deadline_names_the_late_hours_and_not_those_of_a_day_under_way():
    world = Triggering(DAILY, deadline=Cron("0 13 * * *"))
    send(world, hours("2026-02-28", range(22)) + hours("2026-03-01", range(12)))
    world.advance(HOUR)
    (late,) = only(Alert, world.messages)
    assert late.reason.endswith("for 2026-02-28, which lacks 2026-02-28T22 and T23.")


def test_a_day_under_way_does_not_make_a_punctual_roll_up_late():
    world = Triggering(DAILY, deadline=Cron("0 13 * * *"))
    send(world, hours("2026-03-01", range(12)))
    world.advance(HOUR + 1)
    world.messages.clear()
    send(world, hours("2026-03-01", range(12, 24)) + hours("2026-03-02", range(12)))
    world.run_status("success", partition="2026-03-01")
    world.advance(DAY)
    assert only(Alert, world.messages) == []


@pytest.mark.parametrize(
    ("on", "options", "problem"),
    [
        (lambda: Asset("x").complete("day"), {}, "needs to know the periods of the asset 'x'"),
        (lambda: Asset("x").trailing(2), {}, "needs to know the periods"),
        (lambda: RATES.complete("day"), {}, "longer than the asset's own"),
        (lambda: RATES.complete("hour"), {}, "longer than the asset's own"),
        (lambda: Asset("x", "week").complete("month"), {}, "not made of whole weeks"),
        (lambda: CLICKS.complete("day", "Asia/Kolkata"), {}, "not made of whole hours in UTC"),
        (lambda: RATES & Asset("x", "day", "Europe/Paris"), {}, "could never be matched"),
        (lambda: Asset("x", "week") & RATES.complete("month"), {}, "could never be matched"),
        (lambda: DAILY | CLICKS.complete("day", "Asia/Tokyo"), {}, "a workflow of its own"),
        (lambda: CLICKS.key_by("data.x") & RATES.key_by("data.x"), {}, "only equal partitions"),
        (lambda: CLICKS.key_by("data.x") & Asset("x", "hour", "CET").key_by("data.x"), {}, "equal"),
        (lambda: DAILY, {"overlap": "skip"}, "would drop a correction"),
        (lambda: DAILY, {"overlap": "coalesce"}, "two versions of a part"),
        (lambda: DAILY.key_by("data.x"), {}, "give the partitions a segment"),
        (lambda: CLICKS.debounce("1m").complete("day"), {}, "but not with"),
        (lambda: DAILY.trailing(7), {}, "already has .complete"),
        (lambda: Topic("t").complete("day"), {}, "works on an Asset"),
        (lambda: (CLICKS & VIEWS).complete("day"), {}, "Give it to each side"),
        (lambda: RATES.trailing(0), {}, "count"),
        (lambda: CLICKS.complete("daily"), {}, "'day'"),
    ],
)
def test_what_could_never_fire_or_would_mislead_is_refused(on, options, problem):
    with pytest.raises(DefinitionError, match=problem):  # noqa: PT012
        spec = build(workflow(lambda: empty(), name="flow", on=on(), **options))
        raise check_together([spec])[0][0]


def test_the_events_of_a_run_have_the_written_form_of_their_period():
    world = Triggering(Asset("m", "month").complete("year"))
    (run,) = send(world, [f"2026-{month}-01" for month in range(1, 13)], "m")
    assert json.loads(world.driver.unpack(run.events))[0]["partition"] == "2026-01"


@pytest.mark.parametrize(("other", "runs"), [("week", 3), ("trailing", 22), ("plain", 28)])
def test_each_alternative_over_one_asset_gets_every_update(other, runs):
    days = Asset("days", period="day")
    side = {"week": days.complete("week"), "trailing": days.trailing(7), "plain": days}[other]
    world = Triggering(side | days.complete("month"))
    dates = [f"2026-02-{day:02}" for day in range(1, 29)]
    started = [run.partition for day in dates for run in world.update("days", partition=day)]
    assert (started.count("2026-02"), len(started)) == (1, runs + 1)
