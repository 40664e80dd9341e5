"""What a task sees of its run's period, and which periods its outlets update."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from headrace import (
    Asset,
    Cron,
    RunFinished,
    context,
    run_workflow,
    shell,
    sleep,
    task,
    testing,
    workflow,
)
from headrace_model.errors import BadValue, DefinitionError

PARIS = "Europe/Paris"
CLICKS = Asset("clicks", period="hour", timezone=PARIS)
TOTALS = Asset("totals", period="day", timezone=PARIS)
AROUND_THE_CHANGE = range(497_950, 498_100)  # in hours since 1970


@task
def dates():
    ctx = context()
    assert ctx.logical_time == ctx.data_interval.start
    return [ctx.ds, *(each.isoformat(timespec="minutes") for each in ctx.data_interval)]


@task
def emits(asset, partition=None):
    context().emit(
        {"totals": TOTALS, "hours": Asset("hours", period="hour", timezone=PARIS)}.get(
            asset, asset
        ),
        partition=partition,
    )


@task
def nothing(): ...


def flow(body=lambda: dates(), **options):
    return workflow(body, name=options.pop("name", "flow"), **options)


def updating(*outlets, **options):
    return flow(lambda: nothing.options(outlets=list(outlets))(), **options)


def updated(run):
    return [each.partition for each in run.updates]


@pytest.mark.parametrize(
    ("partition", "start", "end"),
    [
        ("2026-11", "2026-11-01T00", "2026-12-01T00"),
        ("2026-11-05/eu", "2026-11-05T00", "2026-11-06T00"),
        ("2026-11-05", "2026-11-05T00", "2026-11-06T00"),
        ("2026-11-05T07", "2026-11-05T07", "2026-11-05T08"),
        ("2026-W53", "2026-12-28T00", "2027-01-04T00"),
    ],
)
def test_a_run_for_a_period_has_its_start_and_its_span(partition, start, end):
    run = testing.run(flow(), partition=partition)
    assert run.tasks["dates"].result == [start[:10], f"{start}:00+00:00", f"{end}:00+00:00"]


def test_the_period_is_in_the_zone_of_the_asset_that_is_followed():
    fed = testing.feed(flow(on=TOTALS), [testing.event(TOTALS, partition="dt=2026-10-25")])
    [run] = fed.runs
    assert run.partition == "2026-10-25"
    assert run.tasks["dates"].result[1:] == ["2026-10-25T00:00+02:00", "2026-10-26T00:00+01:00"]


def test_each_side_of_a_formula_keeps_its_own_zone():
    tokyo = Asset("tokyo", period="day", timezone="Asia/Tokyo")
    events = [testing.event(each, partition="2026-11-05") for each in (TOTALS, tokyo)]
    runs = testing.feed(flow(on=TOTALS | tokyo), events).runs
    assert [run.tasks["dates"].result[1][-6:] for run in runs] == ["+01:00", "+09:00"]


def test_a_bare_year_is_a_period_only_where_it_is_declared():
    run = testing.run(flow(on=Asset("books", period="year")), partition="2024")
    assert run.tasks["dates"].result[1:] == ["2024-01-01T00:00+00:00", "2025-01-01T00:00+00:00"]
    assert testing.run(flow(), partition="2024").tasks["dates"].result[0] != "2024-01-01"


def test_a_child_run_is_for_its_parents_period_in_its_parents_zone():
    parent = flow(lambda: run_workflow("child"), on=TOTALS)
    [child] = testing.run(parent, partition="2026-11-05", workflows=[flow(name="child")]).children
    assert child.tasks["dates"].result[1:] == ["2026-11-05T00:00+01:00", "2026-11-06T00:00+01:00"]


@pytest.mark.parametrize(
    ("partition", "hours"),
    [("2026-10-25", 25), ("2026-10-25T02+02:00", 1), ("2026-10-25T02+01:00", 1)],
)
def test_at_a_clock_change_the_interval_compares_and_subtracts_rightly(partition, hours):
    @task
    def select():
        start, end = context().data_interval
        every_hour = (datetime.fromtimestamp(3600 * n, ZoneInfo(PARIS)) for n in AROUND_THE_CHANGE)
        return [sum(start <= each < end for each in every_hour), (end - start) / timedelta(hours=1)]

    run = testing.run(flow(lambda: select(), on=CLICKS), partition=partition)
    assert run.tasks["select"].result == [hours, hours]


def test_a_template_sees_the_period():
    show = flow(lambda: shell("echo {{ ds }} {{ data_interval.end.day }}", name="show"))
    assert testing.run(show, partition="2026-02/eu").tasks["show"].result == "2026-02-01 1"


def test_each_tick_is_for_the_last_period_that_has_ended():
    collect = updating(CLICKS, on=Cron("5 * * * *", PARIS, period="hour"))
    runs = testing.feed(collect, at="2026-10-25T01:30", until="3h").runs
    hours = ["2026-10-25T01", "2026-10-25T02+02:00", "2026-10-25T02+01:00"]
    assert [run.partition for run in runs] == hours
    assert [updated(run) for run in runs] == [[each] for each in hours]


def test_a_run_by_hand_of_a_schedule_with_a_period_is_for_a_period_too():
    monthly = flow(on=Cron("0 6 1 * *", period="month"))
    assert testing.run(monthly, at="2026-11-05").partition == "2026-11"
    assert testing.run(monthly).tasks["dates"].result[2][:7] <= date.today().isoformat()  # noqa: DTZ011


def test_a_partition_given_by_hand_is_normalised_or_refused():
    assert testing.run(flow(on=TOTALS), partition="2026/11/05").partition == "2026-11-05"
    with pytest.raises(BadValue, match="'05-11-2026' is not a day"):
        testing.run(flow(on=TOTALS), partition="05-11-2026")


def test_an_outlet_updates_each_of_its_periods_that_the_runs_period_touches():
    assert len(updated(testing.run(updating(CLICKS), partition="2026-10-25"))) == 25
    assert updated(testing.run(updating(TOTALS), partition="2026-11-05T23/eu")) == ["2026-11-05/eu"]
    in_utc = updating(TOTALS, on=Asset("utc", period="day"))
    assert updated(testing.run(in_utc, partition="2026-11-05")) == ["2026-11-05", "2026-11-06"]


def test_with_no_period_an_outlet_updates_the_one_that_holds_the_logical_time():
    run = testing.run(updating(TOTALS, "plain"), at="2026-11-05T23:30Z", partition="label")
    assert updated(run) == ["2026-11-06", "label"]


def test_emit_does_not_take_the_runs_hour_for_that_of_another_zone():
    hourly = flow(lambda: emits("hours", "2026-11-05T07"), on=Cron("5 * * * *", period="hour"))
    run = testing.run(hourly, partition="2026-11-05T07")
    assert "this run's hour in UTC" in run.tasks["emits"].error


def test_a_schedules_days_must_be_those_of_its_outlet():
    with pytest.raises(DefinitionError, match="Give the Cron the time zone 'Europe/Paris'"):
        testing.run(updating(TOTALS, on=Cron("0 2 * * *", period="day")))


def test_emit_normalises_and_refuses():
    def run(*arguments):
        return testing.run(flow(lambda: emits(*arguments)), partition="2026-11-05T07")

    assert updated(run("totals", "20261103")) == ["2026-11-03"]
    assert updated(run("totals")) == ["2026-11-05"]
    refused = run("totals", "soon")
    assert (refused.state, refused.updates) == ("failed", [])
    assert "'soon' is not a day" in refused.tasks["emits"].error


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"period": "daily"}, "period"),
        ({"timezone": PARIS}, "a time zone but no period"),
        ({"period": "day", "timezone": "Paris"}, "Did you mean 'Europe/Paris'"),
        ({"max_age": 0}, "max_age"),
    ],
)
def test_a_bad_declaration_is_refused(options, why):
    with pytest.raises(DefinitionError, match=why):
        Asset("totals", **options)


@task
def again():
    if context().ds < "2026-11-08" and context().events[0].time < datetime(
        2026, 11, 15, tzinfo=UTC
    ):
        context().emit("lap")


@pytest.mark.parametrize("through", ["itself", "its end", "a child"])
def test_a_cycle_does_not_keep_one_logical_time_for_ever(through):
    def lap():
        sleep("1d") >> (again() if through == "itself" else nothing())

    first = flow(lambda: emits("lap"), name="first", on=Asset("go"))
    others = [flow(lap, name="lap", on=Asset("lap"))]
    if through != "itself":
        child = flow(lambda: again(), name="child", on=Asset("unused"))
        body = (lambda: again()) if through == "its end" else (lambda: run_workflow(child))
        others += [flow(body, name="next", on=RunFinished("lap")), child]
    fed = testing.feed([first, *others], [testing.event(Asset("go"))], at="2026-11-05")
    assert [run.state for run in fed.runs if run.workflow == "lap"] == ["success"] * 4
