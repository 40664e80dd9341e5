"""Which date a triggered run is for."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from msgspec.structs import replace

from headrace import Asset, Cron, RunFinished, sleep, workflow
from headrace_events.installation.catalog import decode_definitions, refusal
from headrace_events.messages.public import AssetUpdate, RunStatus
from headrace_events.processor.step import Origin
from headrace_events.records import Partition
from headrace_model.errors import BadValue
from headrace_model.states import RunState
from tests.support.in_process import client_of
from tests.support.triggering import DAY, HOUR, Triggering

LONG_AGO = datetime(2020, 2, 2, tzinfo=UTC)
TOTALS = Asset("totals", period="day", timezone="Europe/Paris")


@workflow(on=Cron("30 0 1-3 12 *", "Europe/Paris"))
def nightly():
    sleep("1ms", outlets=[Asset("sales")])


@workflow(on=Asset("sales"))
def by_outlet():
    sleep("1ms")


@workflow(on=RunFinished("nightly"))
def by_end():
    sleep("1ms", outlets=[Asset("days", period="day", timezone="Europe/Paris")])


@workflow(on=Asset("days"))
def by_day():
    sleep("1ms")


def test_the_followers_of_a_backfill_run_for_its_dates(tmp_path, monkeypatch):
    with client_of((nightly, by_outlet, by_end, by_day), tmp_path, monkeypatch) as client:
        statuses = client.watch()
        client.backfill("nightly", "2025-12-01", "2025-12-03")
        ends = (each for each in statuses if each.state == "success")
        runs = [next(ends) for _ in range(12)]
    ticks = [f"2025-{day}T23:30:00+00:00" for day in ("11-30", "12-01", "12-02")]
    for name in ("by_outlet", "by_end"):
        own = [run for run in runs if run.workflow == name]
        assert sorted(run.logical_time.isoformat() for run in own) == ticks
    days = sorted(run.partition for run in runs if run.workflow == "by_day")
    assert days == ["2025-12-01", "2025-12-02", "2025-12-03"]


@pytest.mark.parametrize("run_id", [None, "a-run-of-another-system"])
def test_an_outside_producers_timestamp_does_not_date_the_run(run_id):
    world = Triggering(Asset("sales"))
    origin = Origin(Partition("asset-updates", 0), 0, LONG_AGO.timestamp())
    [run] = world.send(AssetUpdate("sales", run_id=run_id), origin)
    assert run.logical_time == world.driver.now


def test_two_projects_cannot_declare_an_asset_differently():
    world = Triggering(TOTALS, project="one")
    deployment = world.deployment(Asset("totals", period="hour"), "other", "two")
    definitions = decode_definitions(world.driver.unpack(deployment.definitions))
    why = refusal(deployment, definitions, None, world.driver.machine.core.deployed)
    assert "period='day', timezone='Europe/Paris') in the project 'one'" in why
    assert "elsewhere write only Asset('totals')" in why


def upstream_ends(world):
    world.advance(1)
    now = world.driver.now
    return world.send(
        RunStatus("id", now, "up", "run", RunState.SUCCESS, "v", LONG_AGO, timezone="Asia/Tokyo")
    )


def test_a_follower_with_no_zone_of_its_own_takes_that_of_the_run_it_follows():
    [run] = upstream_ends(Triggering(RunFinished("up")))
    assert (run.logical_time, run.timezone) == (LONG_AGO, "Asia/Tokyo")


def test_a_runs_own_tick_comes_before_the_time_of_the_run_that_it_follows():
    world = Triggering(RunFinished("up") & Cron("0 * * * *"))
    upstream_ends(world)
    [run] = world.advance(HOUR)
    assert (run.logical_time.date(), run.logical_time.minute) == (world.driver.now.date(), 0)


def test_a_partitions_period_comes_before_a_tick():
    world = Triggering(Asset("sales") & Cron("0 * * * *"))
    world.update("sales", partition="2020-02-02")
    assert [run.logical_time for run in world.advance(HOUR)] == [LONG_AGO]


def test_a_dag_or_a_job_keeps_the_time_of_its_event():
    world = Triggering()
    deployment = world.deployment(RunFinished("up"))
    [definition] = decode_definitions(world.driver.unpack(deployment.definitions))
    release = replace(definition.release, spec=world.driver.pack(b'{"result_rule": "leaves"}'))
    packed = world.driver.pack(msgspec.json.encode([replace(definition, release=release)]))
    world.send(replace(deployment, definitions=packed))
    assert [run.logical_time for run in upstream_ends(world)] == [world.driver.now]


def test_a_tick_with_a_period_is_joined_with_the_same_period():
    world = Triggering(Cron("0 6 * * *", "Europe/Paris", period="day") & TOTALS)
    assert world.advance(3 * DAY) == []
    day = world.driver.now.date() - timedelta(days=2)
    assert [run.partition for run in world.update("totals", partition=str(day))] == [str(day)]


def test_an_update_is_normalised_or_refused_and_a_refused_id_can_come_again():
    world = Triggering(TOTALS)
    for partition, why in ((None, "needs a partition"), ("soon", "is not a day")):
        with pytest.raises(BadValue, match=why):
            world.update("totals", "one", partition)
    assert [run.partition for run in world.update("totals", "one", "20261105")] == ["2026-11-05"]


@pytest.mark.parametrize("is_declared_first", [True, False])
def test_a_declaration_holds_in_another_project(is_declared_first):
    world = Triggering()
    deploys = [(TOTALS, "owner", "one"), (Asset("totals"), "flow", "two")]
    for each in deploys if is_declared_first else reversed(deploys):
        world.deploy(*each)
    runs = world.update("totals", partition="2026/11/05")
    assert {(run.workflow, run.logical_time.hour) for run in runs} == {("owner", 23), ("flow", 23)}

    world.deploy(Asset("totals", period="day"), "owner", "one")
    assert [run.logical_time.hour for run in world.update("totals", None, "2026-11-05")] == [0, 0]
    world.deploy(Asset("totals"), "owner", "one")
    assert [run.partition for run in world.update("totals", None, "soon")] == ["soon", "soon"]
