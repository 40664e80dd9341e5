"""A run of a roll-up that a person asks for has the parts that a triggered one would."""

import pytest

from headrace import Asset, Cron, sleep, workflow
from headrace_model.errors import UsageError
from tests.support.in_process import client_of

DAYS = Asset("days", period="day", timezone="Europe/Paris")


@workflow(on=DAYS.trailing(3))
def trend():
    sleep("1ms")


@workflow(on=DAYS.where("data.n > 1").trailing(2) & Cron("0 6 1 1 *"))
def filtered():
    sleep("1ms")


@pytest.fixture
def client(tmp_path, monkeypatch):
    with client_of((trend, filtered), tmp_path, monkeypatch) as client:
        statuses = client.watch("trend")
        for day, n in ((1, 1), (2, 0), (2, 2), (3, 3)):
            client.emit(DAYS, {"n": n}, partition=f"2025-11-0{day}")
        next(each for each in statuses if each.state == "success")
        yield client


def numbers(client, run):
    return [each.data["n"] for each in client.wait(run).events if each.context]


def test_a_backfill_and_a_start_cite_the_last_version_of_each_part(client):
    plan = client.backfill("trend", "2025-11-03", "2025-11-03", include_succeeded=True)
    assert numbers(client, plan.runs[0]) == [1, 2, 3]
    assert numbers(client, client.start("trend", partition="20251103")) == [1, 2, 3]
    assert numbers(client, client.start("filtered", partition="2025-11-03")) == [2, 3]


def test_a_period_that_lacks_parts_is_refused_unless_that_is_meant(client):
    with pytest.raises(UsageError, match=r"2025-11-05 lacks 2025-11-04.*--allow-incomplete"):
        client.backfill("trend", "2025-11-03", "2025-11-05", dry_run=True)
    with pytest.raises(UsageError, match="2025-11-02 lacks 2025-11-01"):
        client.start("filtered", partition="2025-11-02")
    with pytest.raises(UsageError, match="2025-11 is not one of its periods"):
        client.start("trend", partition="2025-11")
    with pytest.raises(UsageError, match="--partition"):
        client.start("trend")

    plan = client.backfill("trend", "2025-11-04", "2025-11-04", allow_incomplete=True)
    assert numbers(client, plan.runs[0]) == [2, 3]
    assert numbers(client, client.start("trend", allow_incomplete=True)) == []


def test_why_does_not_say_that_a_cited_part_started_the_run(client):
    run = client.start("trend", partition="2025-11-03", wait=True)
    assert "of trend cites the update" in str(client.why(run.id))
