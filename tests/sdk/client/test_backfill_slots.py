"""Which periods or ticks a backfill is for."""

import pytest

from headrace import Asset, Cron, FileArrival, RunFinished, Topic, empty, workflow
from headrace.client import backfill_slots
from headrace_events.installation.catalog import Definition
from headrace_model.errors import UsageError
from headrace_model.project_rules import relations_of
from tests.support.cores import START
from tests.support.planning import build

HOURS, DAYS = Asset("hours", period="hour"), Asset("days", period="day")
MONTHS = Asset("months", period="month")


def definition(name, on=None, outlets=(), **bounds):
    spec = build(workflow(lambda: empty(outlets=list(outlets)), name=name, on=on, **bounds))
    return Definition(name, None, spec.trigger, relations_of(spec))


def slots(on, start, end, outlets=(), segments=(), bounds=None):
    deployed = {"flow": definition("flow", on, outlets, **(bounds or {}))}
    deployed["other"] = definition("other", Cron("0 0 * * 1", period="week"), ["plain"])
    trigger, calendar = deployed["flow"].trigger, backfill_slots.own_calendar("flow", deployed)
    backfill_slots.require_backfillable("flow", trigger)
    span = backfill_slots.range_of(start, end, trigger.timezone, START)
    return list(map(str, backfill_slots.slots_between(trigger, calendar, segments, span, START)))


@pytest.mark.parametrize(
    ("on", "outlets", "first", "count"),
    [
        (Cron("5 * * * *", period="hour"), [DAYS], "2026-01-30T00", 96),
        (Cron("0 6 * * 1-5", period="day"), [], "2026-02-01", 2),  # Sunday and Monday
        (Cron("0 6 * * *"), [MONTHS], "2026-01-30T06:00:00+00:00", 4),
        (HOURS.complete("month"), [DAYS], "2026-01", 2),
        (DAYS.trailing(7), [], "2026-01-30", 4),
        (HOURS & DAYS, [], "2026-01-30T00", 96),
        (None, [MONTHS], "2026-01", 2),
        (RunFinished("other"), [], "2026-W05", 2),
        (Asset("plain"), [], "2026-W05", 2),
        (Topic("orders") | Asset("outside"), [], "2026-01-30", 4),
    ],
)
def test_runs_are_for_the_workflows_own_periods(on, outlets, first, count):
    found = slots(on, "2026-01-30", "2026-02-02", outlets)
    assert (found[0], len(found)) == (first, count)


def test_what_has_not_ended_or_ticked_is_left_to_the_schedule():
    assert slots(None, "2026", "2026", [MONTHS]) == ["2026-01", "2026-02"]
    assert slots(Cron("0 18 * * *", period="day"), "2026-02-27", "2026-03-01") == ["2026-02-27"]


def test_each_segment_has_its_run():
    found = slots(DAYS, "2026-01-01", "2026-01-01", segments=["eu", "us", "eu"])
    assert found == ["2026-01-01/eu", "2026-01-01/us"]


@pytest.mark.parametrize(
    ("on", "start", "segments", "message"),
    [
        (Cron("0 6 * * *") & FileArrival("/inbox"), "2026-01-01", [], "needs files"),
        (Topic("orders"), "2026-01-01", [], "needs records"),
        (MONTHS, "2026-03-01", [], "2026-03 has not ended"),
        (DAYS, "2026-01-01/eu", [], "with --segment"),
        (DAYS, "2026-01-01", ["/eu"], "no slash"),
        (Cron("0 6 * * *"), "2026-01-01", ["eu"], "Give --period"),
        (HOURS, "2026", [], "Split the range"),
    ],
)
def test_what_cannot_be_done_is_refused(on, start, segments, message, monkeypatch):
    monkeypatch.setattr(backfill_slots, "MAX_RUNS", 100)
    with pytest.raises(UsageError, match=message):
        slots(on, start, "2026-03-01", segments=segments)


@pytest.mark.parametrize(
    ("on", "days"),
    [(Cron("0 6 * * *"), ["10", "11"]), (Cron("0 6 * * *", period="day"), ["09", "10"])],
)
def test_the_workflows_start_and_end_bound_its_ticks(on, days):
    bounds = {"start": "2026-01-10", "end": "2026-01-11"}
    assert [each[8:10] for each in slots(on, "2026-01", "2026-01", bounds=bounds)] == days
    for outside in ("2025-12", "2026-02-01"):
        with pytest.raises(UsageError, match="starts at 2026-01-10 00:00 and ends at 2026-01-11"):
            slots(on, outside, outside, bounds=bounds)
