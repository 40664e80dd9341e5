import random
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from headrace_model.errors import BadValue
from headrace_model.partitions import normalise, parse_period
from headrace_model.periods import PERIOD_KINDS, Calendar, describe_ranges, fits_in

PARIS = "Europe/Paris"
# Each with a day on which its clocks change.
CHANGES = [
    (PARIS, "2026-03-29"),
    (PARIS, "2026-10-25"),
    ("America/Santiago", "2026-09-06"),  # has no midnight
    ("America/Santiago", "2026-04-04"),
    ("America/Havana", "2026-11-01"),  # has two midnights
    ("America/St_Johns", "2010-11-07"),  # went back into the day before
    ("Australia/Lord_Howe", "2026-04-05"),  # by half an hour
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Chatham", "2026-04-05"),  # at a quarter to the hour
    ("Pacific/Chatham", "2026-09-27"),
    ("Antarctica/Troll", "2026-10-25"),  # by two hours
    ("Pacific/Apia", "2011-12-29"),  # skipped the next day
    ("Asia/Kathmandu", "1986-01-01"),
]


def hours_of(day, zone):
    return parse_period(day, zone).parts(Calendar("hour", zone))


@pytest.mark.parametrize(
    ("zone", "day", "count", "length"),
    [
        (PARIS, "2026-03-29", 23, 23),
        (PARIS, "2026-10-25", 25, 25),
        ("America/Santiago", "2026-09-06", 23, 23),
        ("America/Havana", "2026-11-01", 25, 25),
        ("Australia/Lord_Howe", "2026-04-05", 25, 24.5),
        ("Australia/Lord_Howe", "2026-10-04", 24, 23.5),
        ("Asia/Kolkata", "2026-10-25", 24, 24),
    ],
)
def test_a_day_has_the_hours_that_its_clock_shows(zone, day, count, length):
    period = parse_period(day, zone)
    assert len(hours_of(day, zone)) == count
    assert period.end - period.start == timedelta(hours=length)


def test_only_an_hour_that_occurs_twice_carries_its_offset():
    names = [str(each)[10:] for each in hours_of("2026-10-25", PARIS)[1:5]]
    assert names == ["T01", "T02+02:00", "T02+01:00", "T03"]


def test_a_day_with_no_midnight_starts_when_the_clock_skips_it():
    assert str(hours_of("2026-09-06", "America/Santiago")[0]) == "2026-09-06T01"


def test_an_iso_week_crosses_the_new_year():
    week = Calendar("week").holding(datetime(2027, 1, 2, tzinfo=UTC), "eu")
    days = week.parts(Calendar("day"))
    assert (str(week), str(week.next())) == ("2026-W53/eu", "2027-W01/eu")
    assert (str(days[0]), str(days[-1])) == ("2026-12-28/eu", "2027-01-03/eu")
    assert days[-1].within(Calendar("week")) == week
    assert week.within(Calendar("month")) is None


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("kind", PERIOD_KINDS)
def test_periods_cover_all_time_once_and_are_read_as_they_are_written(zone, day, kind):
    choose, calendar = random.Random(f"{zone}{day}{kind}"), Calendar(kind, zone)
    middle = datetime.fromisoformat(day).replace(tzinfo=UTC)
    segment = choose.choice([None, "eu", "eu/fr", "region=eu"])
    periods = list(calendar.touching(middle - timedelta(2), middle + timedelta(2), segment))
    assert len({str(each) for each in periods}) == len(periods)
    for before, after in pairwise(periods):
        assert before.start < before.end == after.start
        assert after.previous() == before
    for period in periods:
        inside = period.start + (period.end - period.start) * choose.random()
        assert calendar.holding(inside, segment) == period
        assert parse_period(str(period), zone, years=True) == period
        assert normalise(str(period), calendar) == period
        for spelt_in in (UTC, ZoneInfo(zone)):
            assert normalise(period.start.astimezone(spelt_in), calendar).start == period.start
        if kind in ("hour", "day"):
            for coarser in ("day", "week", "month", "year"):
                holder = period.within(Calendar(coarser, zone))
                assert holder.start <= period.start < period.end <= holder.end


@pytest.mark.parametrize(
    ("kind", "written", "spellings"),
    [
        (
            "day",
            "2026-11-05",
            ["2026/11/05", "20261105", "dt=2026-11-05", "2026-11-5", "2026.11.05"],
        ),
        ("day", "2026-11-05", [date(2026, 11, 5), "2026-11-05T00:00", "2026-11-04T23:00:00Z"]),
        ("day", "2026-11-05", ["year=2026/month=11/day=5/", "2026-11-05 00:00:00.000"]),
        ("day", "2026-11-05/eu", ["2026/11/05/eu", "20261105/eu", "dt=2026-11-05/eu"]),
        ("day", "2026-11-05/07", ["2026-11-05/07"]),
        ("hour", "2026-11-05T07", ["2026-11-05 07:00", "2026-11-05T06:00:00Z", "2026110507"]),
        ("hour", "2026-11-05T07", ["2026/11/05/07", "dt=2026-11-05/hour=7", "2026-11-05-07"]),
        ("hour", "2026-11-05T07", ["2026-11-05/07", "20261105T060000Z", "2026-11-05-07:00"]),
        ("hour", "2026-11-05T07", ["2026-11-05T07+01:00", "2026-11-05 01:00:00 -0500"]),
        ("hour", "2026-10-25T02+01:00", ["2026-10-25T01:00Z"]),
        ("week", "2026-W45", ["2026W45", "2026-w45", "2026/W45", date(2026, 11, 2)]),
        ("month", "2026-11", ["202611", "2026/11", "month=2026-11", "2026-11-01"]),
        ("year", "2026", ["year=2026", date(2026, 1, 1)]),
    ],
)
def test_common_spellings_are_normalised(kind, written, spellings):
    assert {str(normalise(each, Calendar(kind, PARIS))) for each in spellings} == {written}


@pytest.mark.parametrize(
    ("kind", "partition", "why"),
    [
        ("day", "yesterday", "is not a day. Write it as 2026-11-05"),
        ("day", "05/11/2026", "is not a day"),
        ("day", "2026-11", "is not a day"),
        ("day", "2026-11-05T00", "is not a day"),
        ("day", "2026/11/05/07", "is not a day"),
        ("day", "2026-02-30", "no real date"),
        ("day", "9999-12-31", "no real date"),
        ("day", "2026-11-05T00:00:00Z", "not the start of a day in Europe/Paris"),
        ("hour", "2026-11-05", "is not an hour"),
        ("hour", "2026-11-05T07:30", "not the start of an hour"),
        ("hour", "2026-11-05T07:00:00.5", "not the start of an hour"),
        ("hour", "2026-03-29T02", "the clocks skip it"),
        ("hour", "2026-10-25T02", r"twice .* 2026-10-25T02\+02:00 or 2026-10-25T02\+01:00"),
        ("week", "2025-W53", "no real date"),
        ("month", "2026-11-05", "not the start of a month"),
        ("year", "2026/11/05", "not the start of a year"),
    ],
)
def test_anything_else_is_refused_with_the_reason(kind, partition, why):
    with pytest.raises(BadValue, match=why):
        normalise(partition, Calendar(kind, PARIS))


@pytest.mark.parametrize("label", [None, "eu", "2026", "2026/eu", "20261105", "2026-13", "1234-56"])
def test_with_no_declaration_other_partitions_are_labels(label):
    assert parse_period(label, PARIS) is None


def test_calendars_fit_only_if_their_boundaries_meet():
    now = datetime(2026, 1, 1, tzinfo=UTC)
    assert fits_in(Calendar("hour"), Calendar("day", PARIS), now)
    assert not fits_in(Calendar("hour"), Calendar("day", "Asia/Kolkata"), now)
    assert not fits_in(Calendar("day"), Calendar("day", "Europe/London"), now)
    assert not fits_in(Calendar("week"), Calendar("month"), now)


def test_periods_are_described_as_ranges():
    hours = hours_of("2026-11-05", PARIS)
    assert describe_ranges(hours[7:9]) == "2026-11-05T07 and T08"
    assert describe_ranges([hours[9], *hours[:4]]) == "2026-11-05T00 to T03, 2026-11-05T09"
