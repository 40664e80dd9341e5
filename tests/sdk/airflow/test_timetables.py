"""Event, custom and partitioned timetables."""

from datetime import UTC, datetime, timedelta

import pytest

import headrace
from headrace import testing
from headrace.client.backfill_slots import slots_between
from headrace.loaders.partition_joins import unmatched_joins
from headrace_model.errors import DefinitionError, UsageError
from headrace_model.project_rules import share_declarations
from tests.sdk.airflow.dags import dag_file

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
MONDAY = TODAY - timedelta(days=TODAY.weekday() + 14)
COMMON = f"""
    from airflow.sdk import *
    from airflow.timetables.base import DagRunInfo, DataInterval, Timetable
    MONDAY = datetime.fromisoformat("{MONDAY.isoformat()}")
    a, b, c = map(Asset, "abc")

    class Workdays(Timetable):
        step = timedelta(days=1)

        def infer_manual_data_interval(self, run_after):
            return DataInterval(run_after.subtract(days=3), run_after)

        def next_dagrun_info(self, *, last_automated_data_interval, restriction):
            last = last_automated_data_interval
            start = last.start + self.step if last else restriction.earliest
            while start.weekday() > 4:
                start += self.step
            if restriction.latest and start > restriction.latest:
                return None
            end = start + self.step
            return DagRunInfo(end.add(hours=8), DataInterval(start, end), None, None)

    @task
    def dates(dag_run=None):
        found = dag_run.logical_date, dag_run.data_interval_start, dag_run.data_interval_end
        since = lambda time: time and (time.timestamp() - MONDAY.timestamp()) / 3600
        return list(map(since, (*found, dag_run.run_after)))

    @task
    def key(dag_run=None):
        events = dag_run.consumed_asset_events
        assert not any(each.extra for each in events)
        date = dag_run.partition_date and dag_run.partition_date.isoformat()
        return [dag_run.partition_key, date, [each.partition_key for each in events]]
"""


@pytest.fixture
def dags(load):
    return lambda *lines: load(COMMON + "".join(f"    {line}\n" for line in lines))


def results(fed, task, workflow="d"):
    runs = [run for run in fed.runs if run.workflow == workflow]
    assert all(run.state.value == "success" for run in runs), [run.tasks for run in runs]
    return [run.tasks[task].result for run in runs]


def update(name, partition):
    return testing.event(headrace.Asset(name), partition=partition)


def test_an_events_timetable_runs_at_each_date_within_the_dag_s_own(dags):
    dag = dags(
        "hours = [MONDAY + timedelta(hours=n) for n in (50, -3, 7, 7, 90)]",
        "with DAG('d', schedule=EventsTimetable(hours, restrict_to_events=True), "
        "start_date=MONDAY, end_date=MONDAY + timedelta(days=3)): dates()",
    )["d"]

    fed = testing.feed(dag, at=MONDAY - timedelta(days=1), until="9d")

    assert results(fed, "dates") == [[7] * 4, [50] * 4]
    by_hand = testing.run(dag, at=MONDAY + timedelta(hours=60))
    assert by_hand.tasks["dates"].result[1:3] == [50, 50]


def test_a_custom_timetable_gives_each_run_its_time_and_interval(dags):
    dag = dags("with DAG('d', schedule=Workdays(), start_date=MONDAY): dates()")["d"]

    fed = testing.feed(dag, at=MONDAY + timedelta(days=4), until="5d")

    assert results(fed, "dates") == [[72, 72, 96, 104], [96, 96, 120, 128], [168, 168, 192, 200]]
    assert fed.runs[-1].logical_time == MONDAY + timedelta(days=7)
    assert fed.runs[-1].requested_at == MONDAY + timedelta(hours=200)
    assert testing.run(dag, at=MONDAY).tasks["dates"].result == [0, -72, 0, 0]


@pytest.mark.parametrize(
    ("step", "fix"), [("minutes=5", "would last under 30 days"), ("0", "later dates")]
)
def test_a_custom_timetable_that_cannot_be_listed_is_refused(dags, step, fix):
    with pytest.raises(DefinitionError, match=fix):
        dags(
            f"Workdays.step = timedelta({step})",
            "dag = DAG('d', schedule=Workdays(), start_date=MONDAY)",
        )


@pytest.mark.integration
def test_a_deployed_timetable_catches_up_and_its_deploy_says_when_it_would_stop(site):
    dag = (
        "with DAG('d', schedule=Workdays(), start_date=MONDAY, catchup=True, "
        "end_date=MONDAY + timedelta(days=2)): dates()\n"
        "    endless = DAG('f', schedule=Workdays())"
    )
    roll_up = (
        "with DAG('e', schedule=PartitionedAssetTimetable(a, default_partition_mapper="
        "RollupMapper(upstream_mapper=StartOfWeekMapper(), window=WeekWindow()))): key()"
    )
    site.write("dags.py", dag_file(f"{COMMON}    {dag}\n    {roll_up}"))
    warnings = site.json("validate", site.project)["warnings"]
    (warning,) = (each for each in warnings if "is listed until" in each)
    assert "The timetable of 'f' is listed until 20" in warning
    site.up(None)
    assert site.client.runs("d") == []

    site.client.resume("d")
    for day in range(2, 9):
        site.client.emit("a", partition=f"2026-03-0{day}")

    runs = site.ended("d", 3)
    assert sorted(run.tasks["dates"].result for run in runs)[2] == [48, 48, 72, 80]
    (weekly,) = site.ended("e")
    assert weekly.tasks["key"].result[0] == "2026-03-02 (W10)"


def test_a_partitioned_cron_gives_its_key_to_its_outlets_and_a_mapper_maps_it(dags):
    loaded = dags(
        "cron = CronPartitionTimetable('15 * * * *', timezone='Asia/Tokyo', run_offset=-1)",
        "with DAG('p', schedule=cron): key.override(outlets=[a])(), dates()",
        "with DAG('d', schedule=PartitionedAssetTimetable(a, "
        "default_partition_mapper=StartOfDayMapper())): key()",
    )

    fed = testing.feed(
        list(loaded.values()), [update("a", None)], at="2026-03-01T00:00Z", until="1h"
    )

    ((key, date, _),) = results(fed, "key", "p")
    assert key == "2026-03-01T08:15:00"
    assert datetime.fromisoformat(date) == datetime(2026, 2, 28, 23, 15, tzinfo=UTC)
    assert results(fed, "dates", "p")[0][:3] == [None] * 3
    assert results(fed, "key") == [["2026-03-01", "2026-03-01T00:00:00+00:00", [key]]]


def test_assets_are_joined_by_the_hour_although_their_keys_differ(dags):
    loaded = dags(
        "for minute, outlet in ((0, a), (30, b)):",
        "    cron = CronPartitionTimetable(f'{minute} * * * *', timezone='UTC')",
        "    with DAG(outlet.name, schedule=cron): key.override(outlets=[outlet])()",
        "with DAG('d', schedule=PartitionedAssetTimetable(a & b, "
        "default_partition_mapper=StartOfHourMapper())): key()",
    )

    fed = testing.feed(list(loaded.values()), at="2026-03-01T06:20", until="100m")

    keys = ["2026-03-01T07:00:00", "2026-03-01T07:30:00"]
    assert results(fed, "key") == [["2026-03-01T07", "2026-03-01T07:00:00+00:00", keys]]


def test_a_roll_up_waits_for_every_hour_of_a_day_on_which_the_clocks_go_back(dags):
    loaded = dags(
        "cron = CronPartitionTimetable('0 * * * *', timezone='Europe/Paris')",
        "with DAG('p', schedule=cron): key.override(outlets=[a])()",
        "day = RollupMapper(upstream_mapper=StartOfDayMapper(timezone='Europe/Paris'), "
        "window=DayWindow())",
        "with DAG('d', schedule=PartitionedAssetTimetable(a, default_partition_mapper=day)): key()",
    )

    fed = testing.feed(list(loaded.values()), at="2026-10-24T20:30Z", until="27h")

    ((key, date, parts),) = results(fed, "key")
    assert (key, len(parts), parts[-1]) == ("2026-10-25", 25, "2026-10-25T23:00:00")
    assert date == "2026-10-24T22:00:00+00:00"


def test_only_allowed_keys_start_a_run(dags):
    dag = dags(
        "with DAG('d', schedule=PartitionedAssetTimetable(a, "
        "default_partition_mapper=AllowedKeyMapper(['eu', 'us']))): key()"
    )["d"]
    fed = testing.feed(dag, [update("a", each) for each in ("eu", "mars", None, "us")])
    assert [key for key, *_ in results(fed, "key")] == ["eu", "us"]
    assert fed.dead_letters == []


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("a & b, {a: StartOfYearMapper()}", "different keys"),
        ("a & b, {}, StartOfQuarterMapper()", "cannot be joined by StartOfQuarterMapper"),
        (
            "a, {}, RollupMapper(upstream_mapper=StartOfDayMapper(), window=DayWindow(), "
            "wait_policy=MinimumCount(3))",
            "must wait for all",
        ),
        (
            "a, {}, FanOutMapper(upstream_mapper=StartOfDayMapper(), window=DayWindow())",
            "Replace FanOutMapper",
        ),
    ],
)
def test_a_mapper_that_cannot_be_followed_is_refused(dags, arguments, fix):
    with pytest.raises(DefinitionError, match=fix):
        dags(f"dag = DAG('d', schedule=PartitionedAssetTimetable({arguments}))")


def test_a_join_by_equal_keys_is_warned_of_if_one_side_has_periods(dags):
    loaded = dags(
        "d = DAG('d', schedule=PartitionedAssetTimetable(a & b, {}, StartOfHourMapper()))",
        "e = DAG('e', schedule=PartitionedAssetTimetable(b & c))",
    )
    specs = [each.spec for each in loaded.values()]
    shared = share_declarations(specs, [(each, None) for each in specs[0].trigger.assets])

    (warning,) = unmatched_joins(shared)

    assert "b are stored as hours in UTC, and may never equal those of asset c" in str(warning)


def test_a_list_that_is_cut_short_reaches_past_a_long_gap(dags):
    """Or its end would be near, and deploying again would list no further."""
    dag = dags(
        "Workdays.step = timedelta(weeks=200)",
        "dag = DAG('d', schedule=Workdays(), start_date=MONDAY - timedelta(weeks=197))",
    )["d"]
    (times,) = dag.spec.trigger.clocks
    assert times.is_cut_short
    assert times.listed[-1].at > TODAY + timedelta(days=3 * 365)


@pytest.mark.parametrize(
    "timetable",
    [
        "CronTriggerTimetable('0 6 * * *', timezone='UTC', interval=timedelta(hours=30))",
        "CronTriggerTimetable('0 6 * * *', timezone='UTC', interval=relativedelta(hours=30))",
        "MultipleCronTriggerTimetable('0 6 * * *', timezone='UTC', interval=timedelta(hours=30))",
        "DeltaTriggerTimetable(timedelta(days=1), interval=timedelta(hours=30))",
    ],
)
def test_a_trigger_timetable_dates_a_run_by_the_start_of_its_interval(dags, timetable):
    dag = dags(
        "from dateutil.relativedelta import relativedelta",
        f"with DAG('d', schedule={timetable}, start_date=MONDAY + timedelta(hours=6)): dates()",
    )["d"]

    fed = testing.feed(dag, at=MONDAY, until="1d")

    assert results(fed, "dates") == [[-24, -24, 6, 6]]
    assert fed.runs[0].logical_time == MONDAY - timedelta(days=1)
    assert testing.run(dag, at=MONDAY).tasks["dates"].result == [0, -30, 0, 0]


@pytest.mark.parametrize(
    ("timetable", "days"),
    [
        ("CronDataIntervalTimetable('@daily', 'UTC')", [0, 1, 2]),
        ("DeltaDataIntervalTimetable(timedelta(days=1))", [0, 1, 2]),
        (
            "CronTriggerTimetable('@daily', timezone='UTC', interval=timedelta(2))",
            [-2, -1, 0, 1],
        ),
        ("Workdays()", [0, 1]),
    ],
)
def test_a_backfill_has_the_logical_dates_of_the_runs_that_were_due(dags, timetable, days):
    dag = dags(f"dag = DAG('d', schedule={timetable}, start_date=MONDAY, catchup=True)")["d"]
    now = MONDAY + timedelta(days=3, hours=1)

    slots = slots_between(dag.spec.trigger, None, (), (MONDAY - timedelta(days=5), now), now)

    assert [it.logical_time for it in slots] == [MONDAY + timedelta(days=day) for day in days]


@pytest.mark.parametrize(
    ("timetable", "days"),
    [
        ("CronDataIntervalTimetable('@daily', 'UTC')", [0, 1, 2]),
        ("DeltaDataIntervalTimetable(timedelta(days=1))", [0, 1, 2]),
        ("CronTriggerTimetable('@daily', timezone='UTC', interval=timedelta(2))", [-2, -1, 0]),
    ],
)
def test_a_backfill_stops_at_the_last_run_that_end_date_allows(dags, timetable, days):
    dates = "start_date=MONDAY, end_date=MONDAY + timedelta(days=2)"
    trigger = dags(f"dag = DAG('d', schedule={timetable}, {dates}, catchup=True)")["d"].spec.trigger

    slots = slots_between(trigger, None, (), (MONDAY - timedelta(days=5), TODAY), TODAY)

    assert [it.logical_time for it in slots] == [MONDAY + timedelta(days=day) for day in days]
    with pytest.raises(UsageError, match="has no tick for that range"):
        slots_between(trigger, None, (), (MONDAY + timedelta(days=days[-1] + 1), TODAY), TODAY)
