"""Every way to name an hour treats one that is repeated, or skipped, alike."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from headrace import Asset, Cron, empty, run_workflow, testing, workflow
from headrace.client.backfill_slots import range_of
from headrace_model.errors import BadValue
from headrace_model.partitions import span_of
from headrace_model.periods import Calendar

ZONE = "Europe/Berlin"
NOW = datetime(2027, 1, 1, tzinfo=UTC)
TWICE = r"occurs twice .* 2026-10-25T02\+02:00\S* or 2026-10-25T02\+01:00"
SKIPPED = "the clocks skip it"
WRITTEN = [("2026-10-25T02", TWICE), ("2026-10-25T02/eu", TWICE), ("2026-03-29T02", SKIPPED)]


def hourly(on=None):
    def body():
        empty("store", outlets=[Asset("hours", period="hour", timezone=ZONE)])

    return workflow(body, name="hourly", on=on)


@pytest.mark.parametrize("on", [Cron("5 * * * *", ZONE, period="hour"), None])
@pytest.mark.parametrize(("partition", "why"), [*WRITTEN, ("2026-10-25 02:00", TWICE)])
def test_a_run_by_hand_is_refused(on, partition, why):
    with pytest.raises(BadValue, match=why):
        testing.run(hourly(on), partition=partition)


def test_a_run_has_the_partition_that_its_outlet_updates():
    run = testing.run(hourly(), partition="2026-10-25T01Z")
    assert [run.partition] == [it.partition for it in run.updates] == ["2026-10-25T02+01:00"]


@pytest.mark.parametrize(("partition", "why"), WRITTEN)
def test_a_child_run_is_refused(partition, why):
    child = hourly()
    parent = workflow(lambda: run_workflow(child), name="parent")
    run = testing.run(parent, partition=partition, workflows=[child])
    assert run.state == "failed"
    assert re.search(why, run.reason)


def test_a_task_under_test_is_refused():
    with (
        pytest.raises(BadValue, match=TWICE),
        testing.context(partition=WRITTEN[0][0], timezone=ZONE),
    ):
        pass


@pytest.mark.parametrize(
    ("bound", "hours"),
    [
        ("2026-10-25T02", 2),
        ("2026-10-25T02:30", 2),
        ("2026-10-25T02+02:00", 1),
        ("2026-10-25T02+01:00", 1),
    ],
)
def test_a_range_has_both_of_a_repeated_hour(bound, hours):
    calendar = Calendar("hour", ZONE)
    start, end = span_of(bound, calendar)
    assert end - start == timedelta(hours=hours)
    first, last = map(calendar.holding, range_of(bound, bound, ZONE, NOW))
    assert (first.start, last.end) == (start, end)


def test_a_skipped_hour_is_no_bound_of_a_range():
    with pytest.raises(BadValue, match=SKIPPED):
        span_of("2026-03-29T02", Calendar("hour", ZONE))
    with pytest.raises(BadValue, match=SKIPPED):
        range_of("2026-03-29T00", "2026-03-29T02", ZONE, NOW)
