"""`partitions`, `emit` and `max_age`, on an installation."""

import json
from datetime import UTC, date, datetime

import pytest
from typer.testing import CliRunner

from headrace import Asset, Client, approval, sleep, workflow
from headrace.history.assets import PartitionUpdate
from headrace.history.partition_states import PartitionStates
from headrace_cli.commands import installation  # noqa: F401
from headrace_cli.framework import app
from headrace_model.errors import BadValue, NotFound, UsageError
from headrace_model.periods import Calendar
from tests.support.in_process import client_of

CLICKS = Asset("clicks", period="day", timezone="Europe/Paris")
TOTALS = Asset("totals", period="day", timezone="Europe/Paris")


@workflow(on=CLICKS)
def add_up():
    approval(name="review") >> sleep("1ms", outlets=[TOTALS])


@workflow(on=Asset("rates", max_age="200ms") | Asset("plain"))
def convert():
    sleep("1ms")


@workflow(on=Asset("visits", period="day").trailing(2))
def smooth():
    approval(name="review") >> sleep("1ms", outlets=[Asset("trend", period="day")])


@pytest.fixture
def client(tmp_path, monkeypatch):
    with client_of((add_up, convert, smooth), tmp_path, monkeypatch) as client:
        yield client


def started_by(client, partition):
    statuses = client.watch("add_up", tasks=True)
    client.emit(CLICKS, partition=partition)
    return next(each.run_id for each in statuses if each.state == "waiting")


def add_up_for(client, partition, *, succeeds=True):
    run = started_by(client, partition)
    client.approve(run, "review", reject=not succeeds)
    return client.wait(run).id


def states(client, asset="totals"):
    return [each.state for each in client.partitions(asset, "2025-11-01", date(2025, 11, 4))]


def test_each_period_is_present_missing_stale_or_failed(client):
    add_up_for(client, "2025/11/01")
    add_up_for(client, date(2025, 11, 3))
    failed = add_up_for(client, "20251104", succeeds=False)
    correction = started_by(client, "2025-11-03")
    assert states(client) == ["present", "missing", "stale", "failed"]
    assert states(client, CLICKS) == ["present", "missing", "present", "present"]
    assert client.partitions("totals", "2025-11-04", "2025-11-04")[0].run_id == failed

    client.approve(correction, "review")
    client.wait(correction)
    add_up_for(client, "2025-11-04")
    assert states(client) == ["present", "missing", "present", "present"]
    assert len(client.partitions("totals", "2025-11", "2025-11")) == 30
    everything = client.partitions("totals")
    assert everything[0].partition == "2025-11-01"
    assert everything[-1].end <= datetime.now(UTC)


def test_a_correction_makes_each_trailing_window_that_holds_it_stale(client):
    for day in range(1, 5):
        client.emit("trend", partition=f"2025-11-0{day}")
    client.emit("visits", partition="2025-11-02")
    assert states(client, "trend") == ["present", "stale", "stale", "present"]


def test_the_states_outlast_pruning(client, tmp_path, monkeypatch):
    statuses = client.watch("convert")
    add_up_for(client, "2025-11-01")
    add_up_for(client, "2025-11-03")
    add_up_for(client, "2025-11-04", succeeds=False)
    while not any(each.stale for each in client.assets()):
        next(statuses)
    assert client.prune(0).runs == 3
    client.prune(0)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "empty"))
    with Client() as newcomer:
        for each in (client, newcomer):
            assert states(each) == ["present", "missing", "present", "failed"]
            assert [asset.name for asset in each.assets() if asset.stale] == ["rates"]
    add_up_for(client, "2025-11-04")
    started_by(client, "2025-11-01")
    assert states(client) == ["stale", "missing", "present", "present"]


def test_what_cannot_be_meant_is_refused(client):
    for partition, why in ((None, "needs a partition"), ("5 Nov", "is not a day")):
        with pytest.raises(BadValue, match=why):
            client.emit("clicks", partition=partition)
    with pytest.raises(NotFound, match="Did you mean 'totals'"):
        client.partitions("total")
    with pytest.raises(UsageError, match="ends before it starts"):
        client.partitions("totals", "2025-11-02", "2025-11-01")
    with pytest.raises(UsageError, match="has no period"):
        client.partitions("plain", "2025-11-02")
    client.emit("plain", partition="eu")
    assert [(it.partition, it.state) for it in client.partitions("plain")] == [("eu", "present")]


def test_the_command_lists_them(client):
    client.emit(CLICKS, partition="2025-11-01")
    arguments = ["partitions", "clicks", "--from", "2025-11-01", "--to", "20251102"]
    lines = CliRunner().invoke(app, arguments).output.splitlines()
    assert lines[1:] == ["2025-11-01  present", "2025-11-02  missing"]
    listed = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).output)
    assert listed[0]["start"] == "2025-10-31T23:00:00Z"


def test_a_stale_asset_is_shown(client):
    statuses = client.watch("convert")
    client.emit("rates")
    next(each for each in statuses if each.state == "success")
    while not any(each.stale for each in client.assets()):
        next(statuses)
    assert [each.name for each in client.assets() if each.stale] == ["rates"]
    assert any("'rates' has had no update" in each for each in client.status().problems)


def test_segments_are_listed_apart_and_a_snapshot_stands_in_for_pruned_updates():
    hours, now = Calendar("hour", "Europe/Paris"), datetime(2026, 10, 25, 3, tzinfo=UTC)
    known = PartitionStates(hours)
    names = ["2026-10-25T01/eu", "2026-10-25T02+02:00/eu", "2026-10-25T01/us", "2026/10/25/03/us"]
    known.add_updates(PartitionUpdate(each, 10, None) for each in (*names, "label"))
    snapshot = known.snapshot(20)
    assert len(snapshot.stretches) == 3

    after = PartitionStates(hours, snapshot)
    after.add_input(hours, [PartitionUpdate("2026-10-25T01/us", 30, None)])
    listed = [(each.partition[10:], each.state) for each in after.listed(None, None, now)]
    assert listed == [
        ("T01/eu", "present"),
        ("T01/us", "stale"),
        ("T02+02:00/eu", "present"),
        ("T02+02:00/us", "missing"),
        ("T02+01:00/eu", "missing"),
        ("T02+01:00/us", "missing"),
        ("T03/eu", "missing"),
        ("T03/us", "present"),
    ]
