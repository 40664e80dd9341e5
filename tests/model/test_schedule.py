import json
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from headrace_model.errors import DefinitionError
from headrace_model.schedule import Schedule
from tests.support.paths import CASES

RECORDED = CASES / "cron.jsonl"
MINUTE = timedelta(minutes=1)
INSTANT = timedelta(microseconds=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def walk(step, moment, count):
    times = []
    while len(times) < count and (moment := step(moment)):
        times.append(moment)
    return times


def assert_fires(schedule, start, expected):
    """The schedule fires at exactly these times next, whichever way they are walked."""
    assert walk(schedule.after, start, len(expected)) == expected
    assert walk(schedule.before, expected[-1] + INSTANT, len(expected)) == expected[::-1]


def recorded_cases():
    if not RECORDED.exists():
        reason = "the fire times recorded from Quartz and cronsim are not beside this checkout"
        return [pytest.param(None, marks=pytest.mark.skip(reason=reason))]
    cases = map(json.loads, RECORDED.read_text().splitlines())
    return [pytest.param(case, id=case["cron"]) for case in cases]


@pytest.mark.parametrize("case", recorded_cases())
def test_agrees_with_quartz_and_cronsim(case):
    if case.get("invalid"):
        with pytest.raises(DefinitionError):
            Schedule(case["cron"])
        return
    schedule = Schedule(case["cron"], case["timezone"])
    start = datetime.fromisoformat(case["after"])
    expected = [datetime.fromisoformat(text) for text in case["next"]]
    assert walk(schedule.after, start, max(6, len(expected))) == expected
    if expected:
        assert_fires(schedule, start, expected)


# Each starts from the last second of 2029. 1 January 2030 is a Tuesday.
@pytest.mark.parametrize(
    ("expression", "days"),
    [
        # Unix
        ("0 0 * * 0", "01-06 01-13"),
        ("0 0 * * 7", "01-06 01-13"),
        ("0 0 * * sat-sun", "01-05 01-06 01-12"),
        ("0 0 * * 3-7/2", "01-02 01-04 01-06 01-09"),
        ("0 0 * * 4-4", "01-03 01-10"),
        ("0 0 9 * MON", "01-07 01-09 01-14"),  # either day field will do...
        ("0 0 1-31 * MON", "01-01 01-02 01-03"),
        ("0 0 31 2 MON", "02-04 02-11"),
        ("0 0 */2 * MON", "01-07 01-21 02-11"),  # ...unless one starts with a star
        ("0 0 8-14 * */7", "01-13 02-10"),
        ("0 0 30 * *", "01-30 03-30"),
        ("0 0 2 feb,Jul *", "02-02 07-02"),
        ("@daily", "01-01 01-02"),
        ("@midnight", "01-01 01-02"),
        (" @Weekly ", "01-06 01-13"),
        ("@monthly", "01-01 02-01"),
        # Quartz
        ("0 0 0 ? * 1", "01-06 01-13"),
        ("0 0 0 ? * */3", "01-02 01-05 01-06"),
        ("0 0 0 ? * 7-2", "01-05 01-06 01-07 01-12"),
        ("0 0 0 ? * L", "01-05 01-12"),
        ("0 0 0 ? * 5L", "01-31 02-28 03-28"),
        ("0 0 0 ? * wedl", "01-30 02-27"),
        ("0 0 0 ? * 3#5", "01-29 04-30"),
        ("0 0 0 ? * SUN#1", "01-06 02-03"),
        ("0 0 0 L * ?", "01-31 02-28"),
        ("0 0 0 L-1 * ?", "01-30 02-27"),
        ("0 0 0 L-29 * ?", "01-02 03-02 04-01"),
        ("0 0 0 LW 3,8 ?", "03-29 08-30"),
        ("0 0 0 L-5W * ?", "01-25 02-22 03-26"),
        ("0 0 0 6W * ?", "01-07 02-06 03-06 04-05"),
        ("0 0 0 1W 6 ?", "06-03"),
        ("0 0 0 31W * ?", "01-31 03-29 05-31"),
        ("0 0 0 7-7 * ?", "01-07 02-07"),
        ("0 0 0 30-2 * ?", "01-01 01-02 01-30 01-31 02-01"),
        ("0 0 0 5 11-4/2 ?", "01-05 03-05 11-05"),
        ("0 0 0 5 FEB/4 ?", "02-05 06-05 10-05"),
    ],
)
def test_selects_days(expression, days):
    expected = [utc(f"2030-{day}") for day in days.split()]
    assert_fires(Schedule(expression), utc("2029-12-31 23:59:59"), expected)


@pytest.mark.parametrize(
    ("expression", "times"),
    [
        ("@hourly", "00:00 01:00"),
        ("*/25 * * * *", "00:00 00:25 00:50 01:00"),
        ("*/60 * * * *", "00:00 01:00"),
        ("05 3-11/4 * * *", "03:05 07:05 11:05"),
        ("* * * * * ?", "00:00:00 00:00:01"),
        ("/40 * * * * ?", "00:00:00 00:00:40 00:01:00"),
        ("59/2 * * * * ?", "00:00:59 00:01:59"),
        ("0 0 20-4/3 * * ?", "02:00 20:00 23:00"),
        ("7 8 9,10 L-30 * ? *", "09:08:07 10:08:07"),
    ],
)
def test_selects_times_of_day(expression, times):
    expected = [utc(f"2030-01-01 {time}") for time in times.split()]
    assert_fires(Schedule(expression), utc("2029-12-31 23:59:59"), expected)


@pytest.mark.parametrize(
    ("expression", "dates"),
    [
        ("@yearly", "2031-01-01 2032-01-01"),
        ("@annually", "2031-01-01 2032-01-01"),
        ("0 0 0 29 2 ?", "2032-02-29 2036-02-29"),
        ("0 0 0 L-28 2 ?", "2032-02-01 2036-02-01"),
        ("0 0 0 ? 2 SUN#5", "2032-02-29 2060-02-29 2088-02-29 2128-02-29"),
        ("0 0 0 1 5 ? 2033/30", "2033-05-01 2063-05-01 2093-05-01"),
    ],
)
def test_finds_rare_dates(expression, dates):
    assert_fires(Schedule(expression), utc("2030-06-01"), [utc(date) for date in dates.split()])


def test_a_list_of_years_has_a_first_and_a_last_fire_time():
    schedule = Schedule("0 0 0 1 1 ? 1971,2099", "America/Lima")
    times = [utc("1971-01-01 05:00"), utc("2099-01-01 05:00")]
    assert walk(schedule.after, datetime.min.replace(tzinfo=UTC), 3) == times
    assert walk(schedule.before, datetime.max.replace(tzinfo=UTC), 3) == times[::-1]


def test_nothing_fires_beyond_the_calendar():
    schedule = Schedule("* * * * *", "Asia/Seoul")
    assert schedule.after(datetime.max.replace(tzinfo=UTC)) is None
    assert schedule.before(datetime.min.replace(tzinfo=UTC)) is None


@pytest.mark.parametrize("expression", ["0 0 31 4 *", "0 0 1 31 6 ?", "0 0 1 L-30 2 ?"])
def test_a_date_that_never_comes_never_fires(expression):
    schedule = Schedule(expression, "Europe/Berlin")
    assert schedule.after(utc("2030-01-01")) is None
    assert schedule.before(utc("2030-01-01")) is None


def test_a_rhythm_that_matches_only_the_skipped_hour_never_fires():
    assert Schedule("0 * 2 ? 3 SUNL", "Europe/Berlin").after(utc("2030-01-01")) is None


def test_fire_times_are_strictly_beyond_the_moment_and_in_utc():
    schedule = Schedule("0 9 * * *", "Asia/Tehran")
    fire = utc("2030-01-02 05:30")
    assert schedule.after(fire - INSTANT) == schedule.before(fire + INSTANT) == fire
    assert schedule.after(fire) == fire + timedelta(days=1)
    assert schedule.before(fire) == fire - timedelta(days=1)
    assert schedule.after(fire.astimezone(ZoneInfo("America/Lima"))).tzinfo is UTC


def test_a_moment_without_a_time_zone_is_refused():
    with pytest.raises(ValueError, match="no time zone"):
        Schedule("@daily").after(datetime.fromisoformat("2030-01-01"))


# In 2025 Berlin skips 02:00-03:00 on 30 March and repeats it on 26 October, both at 01:00 UTC.
@pytest.mark.parametrize(
    ("expressions", "day", "times"),
    [
        (["20 2 * * *", "0 20 2 * * ?"], "03-30", "01:00"),
        (["10,40 2,3 * * *", "0 10,40 2,3 * * ?"], "03-30", "01:00 01:10 01:40"),
        (["0 2,3 * * *", "0 0 2,3 * * ?"], "03-30", "01:00"),
        (["*/30 2 * * *", "0 0/30 2 * * ?"], "03-30", ""),
        (["20 2 * * *", "0 20 2 * * ?"], "10-26", "00:20"),
        (["10,40 2,3 * * *", "0 10,40 2,3 * * ?"], "10-26", "00:10 00:40 02:10 02:40"),
        (["*/30 2 * * *", "0 0/30 2 * * ?"], "10-26", "00:00 00:30 01:00 01:30"),
        (["0 0/30 2 26 10 ? 2025"], "10-26", "00:00 00:30 01:00 01:30"),
    ],
)
def test_clock_changes_fire_fixed_times_once_and_rhythms_by_the_clock(expressions, day, times):
    start = utc(f"2025-{day}") - MINUTE
    end = start + timedelta(hours=12)
    expected = [utc(f"2025-{day} {time}") for time in times.split()]
    for expression in expressions:
        schedule = Schedule(expression, "Europe/Berlin")
        assert [fire for fire in walk(schedule.after, start, 9) if fire < end] == expected
        assert [fire for fire in walk(schedule.before, end, 9) if fire > start] == expected[::-1]


@pytest.mark.parametrize("change", ["2025-03-30 01:00", "2025-10-26 01:00"])
def test_every_second_keeps_its_pace_across_a_clock_change(change):
    start, *expected = (utc(change) + timedelta(seconds=n) for n in range(-3, 3))
    assert_fires(Schedule("* * * * * ?", "Europe/Berlin"), start, expected)


def fire_times_by_watching_the_clock(minutes, hours, fixed_time, zone, instants):
    """The rules for clock changes, applied in the slow and obvious way."""
    walls = [instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in instants]
    reached = walls[0] - MINUTE
    for instant, wall in zip(instants, walls, strict=True):
        newly_reached = [wall - n * MINUTE for n in range((wall - reached) // MINUTE)]
        reached = max(reached, wall)
        due = newly_reached if fixed_time else [wall]
        if any(time.minute in minutes and time.hour in hours for time in due):
            yield instant


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/Chicago", "2024-03-10 08:00"),
        ("America/Chicago", "2024-11-03 07:00"),
        ("Europe/Dublin", "2024-10-27 01:00"),  # its daylight saving is negative
        ("America/Havana", "2024-03-10 05:00"),  # at midnight
        ("America/Asuncion", "2023-03-26 03:00"),  # back into the day before
        ("Australia/Lord_Howe", "2024-04-06 15:00"),  # by half an hour
        ("Australia/Lord_Howe", "2024-10-05 15:30"),
        ("Antarctica/Troll", "2024-10-27 01:00"),  # by two hours
        ("Pacific/Apia", "2011-12-30 10:00"),  # by a whole day
    ],
)
def test_before_and_after_agree_with_watching_the_clock(zone, change):
    rng = random.Random(f"{zone} {change}")
    instants = [utc(change) + n * MINUTE for n in range(-300, 300)]
    for _ in range(12):
        fixed_time, step = rng.random() < 0.5, rng.choice([7, 20, 30, 60])
        minutes = [0, *rng.sample(range(60), 2)] if fixed_time else range(0, 60, step)
        hours = rng.sample(range(24), 16)
        minute_field = ",".join(map(str, minutes)) if fixed_time else f"*/{step}"
        schedule = Schedule(f"{minute_field} {','.join(map(str, hours))} * * *", zone)

        fires = list(fire_times_by_watching_the_clock(minutes, hours, fixed_time, zone, instants))
        assert_fires(schedule, instants[0] - INSTANT, fires)
        for _ in range(20):
            moment = fires[0] + (fires[-1] - fires[0]) * rng.random()
            assert schedule.after(moment) == min(fire for fire in fires if fire > moment)
            assert schedule.before(moment) == max(fire for fire in fires if fire < moment)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "5, 6 or 7 fields, not 0"),
        ("1 2 3", "5, 6 or 7 fields, not 3"),
        ("0 0 0 1 1 ? 2030 1", "5, 6 or 7 fields, not 8"),
        ("@dayly", "Did you mean '@daily'?"),
        ("75 * * * *", "minute field, '75' is not allowed. Use 0 to 59."),
        ("R * * * *", "minute field, 'R' is not allowed"),
        ("1,,2 * * * *", "minute field, a value is missing"),
        ("0 -1 * * *", "hour field, a value is missing"),
        ("0 1_0 * * *", "hour field, '1_0' is not allowed"),
        ("0 */0 * * *", "hour field, '0' is not a step"),
        ("0 0 0 * *", "day-of-month field, '0' is not allowed. Use 1 to 31."),
        ("0 0 1 JUNE *", "month field, 'JUNE' is not allowed. Use 1 to 12, or JAN to DEC."),
        ("0 0 * * 9", "day-of-week field, '9' is not allowed. Use 0 to 7"),
        ("0 0 L * *", "day-of-month field, 'L' is Quartz syntax"),
        ("0 0 * * ?", "day-of-week field, '?' is Quartz syntax"),
        ("0 5 4 * * *", "exactly one of the day-of-month and day-of-week fields must be '?'"),
        ("0 5 4 ? * ?", "exactly one"),
        ("0 5 4 3 * TUE", "exactly one"),
        ("61 5 4 * * ?", "second field, '61' is not allowed"),
        ("0 0/90 * * * ?", "minute field, a step of 90 is too long"),
        ("0 5 4 L-31 * ?", "Use up to L-30"),
        ("0 5 4 1,L * ?", "L and W stand alone"),
        ("0 5 4 32W * ?", "day-of-month field, '32' is not allowed"),
        ("0 5 4 ? * 0-3", "day-of-week field, '0' is not allowed. Use 1 to 7, or SUN to SAT."),
        ("0 5 4 ? * MON#0", "FRI#1 to FRI#5"),
        ("0 5 4 ? * 2#1,3#1", "follow a single day"),
        ("0 5 4 * * ? 2100", "year field, '2100' is not allowed. Use 1970 to 2099."),
        ("0 5 4 * * ? 2040-2030", "runs backwards. Write 2030-2040."),
    ],
)
def test_a_bad_expression_is_refused_with_the_cause_and_the_fix(expression, message):
    with pytest.raises(DefinitionError) as refusal:
        Schedule(expression)
    assert repr(expression) in str(refusal.value)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("Europe/Berln", "Did you mean 'Europe/Berlin'?"),
        ("new york", "Did you mean 'America/New_York'?"),
        ("Europe", "Did you mean 'Europe/"),
        *[(zone, "'Etc/GMT-8'") for zone in ("GMT+8", "gmt+8", "UTC+8", "UTC +08:00", "+08:00")],
        ("GMT-5", "'Etc/GMT+5'"),
        ("GMT+5:30", "'Asia/Kolkata'"),
        ("utc", "Did you mean 'UTC'?"),
        *[(zone, "Use an IANA name") for zone in ("GMT+13:10", "GMT8", "Etc/GMT8", "Etc/GMT+13")],
        *[(zone, "Use an IANA name") for zone in ("IST", "CEST", "PST", "Asia/Beijing")],
        ("", "Use an IANA name"),
    ],
)
def test_an_unknown_time_zone_is_refused_with_the_nearest(zone, advice):
    with pytest.raises(DefinitionError, match="Unknown time zone") as refusal:
        Schedule("@daily", zone)
    assert advice in str(refusal.value)


def test_defining_a_schedule_does_not_import_croniter():
    program = (
        "import sys; from headrace_model.schedule import Schedule; "
        "Schedule('@daily'); print('croniter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("30 2 * * *", "2025-03-29T12:00", ["2025-03-30T01:30", "2025-03-31T00:30"]),
        ("30 2 * * *", "2025-10-25T12:00", ["2025-10-26T01:30", "2025-10-27T01:30"]),
        ("0 */2 * * *", "2025-10-25T22:00", ["2025-10-26T01:00", "2025-10-26T03:00"]),
        ("30 0-23 * * *", "2025-10-26T00:00", ["2025-10-26T00:30", "2025-10-26T01:30"]),
        ("10,40 2-3 * * *", "2025-03-30T00:00", ["2025-03-30T01:10", "2025-03-30T01:40"]),
    ],
)
def test_airflow_s_rule_takes_the_later_reading_of_a_changed_hour(expression, start, expected):
    schedule, times = Schedule(expression, "Europe/Berlin", like_airflow=True), map(utc, expected)
    assert (found := walk(schedule.after, utc(start), 2)) == list(times)
    assert walk(schedule.before, found[-1] + INSTANT, 2) == found[::-1]
