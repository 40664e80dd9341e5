"""Backfills by period and of a whole chain, as a user meets them."""

import pytest

from headrace import Client
from headrace_model.errors import UsageError
from tests.support.buses import long_on_kafka
from tests.support.probes import Probed, eventually

WAREHOUSE = """
    hours = Asset("hours", period="hour", timezone="Europe/Paris")
    days = Asset("days", period="day", timezone="Europe/Paris")

    @workflow
    def hourly(): sleep("1ms", outlets=[hours])

    @workflow(on=hours.complete("day"))
    def daily(): sleep("1ms", outlets=[days])

    @workflow(on=days.complete("month"))
    def monthly(): sleep("1ms")
"""
TWO_DAYS = ("--from", "2025-11-05", "--to", "2025-11-06")


def runs_of(site, backfill, workflow):
    runs = site.client.runs(workflow, backfill=backfill, limit=100)
    return sorted((run.partition, run.state) for run in runs)


@long_on_kafka
def test_two_days_of_hours_run_the_daily_job_twice_and_the_monthly_job_once(any_site):
    site = any_site
    site.up(WAREHOUSE)
    for day in {*range(1, 31)} - {5, 6}:
        site.client.emit("days", partition=f"2025-11-{day:02}")
    planned = site.cli("backfill", "hourly", *TWO_DAYS, "--dry-run")
    assert planned.stdout.split()[47:] == ["2025-11-06T23"]
    assert planned.stderr.splitlines()[-2:] == [
        "Then daily, after hourly. Runs: 2, for 2025-11-05 to 2025-11-06.",
        "Then monthly, after daily. Runs: 1, for 2025-11.",
    ]
    for again in ((), ("--include-succeeded",)):
        done = site.cli("backfill", "hourly", *TWO_DAYS, "--concurrency", 8, *again)
        backfill = done.stdout.strip()
        assert "51/51 2025-11 " in done.stderr
        assert runs_of(site, backfill, "daily") == [(f"2025-11-0{n}", "success") for n in (5, 6)]
        assert runs_of(site, backfill, "monthly") == [("2025-11", "success")]
    assert len(site.client.runs("daily")) == 4


def test_followers_have_the_backfills_dates_and_id(site):
    site.up("""
        @task
        def look(): return context().ds

        @workflow(on=Cron("0 6 * * *"))
        def nightly(): sleep("1ms", outlets=["raw"])

        @workflow(on=Asset("raw"), overlap="skip", max_concurrent_runs=1)
        def by_outlet(): look()

        @workflow(on=RunFinished("nightly"), overlap="coalesce", max_concurrent_runs=1)
        def by_end(): look()
    """)
    plan = site.json("backfill", "nightly", "--from", "2025-12-01", "--to", "2025-12-03")
    for name in ("by_outlet", "by_end"):
        runs = site.client.runs(name, backfill=plan["id"])
        dates = sorted(site.client.show(run.id).tasks["look"].result for run in runs)
        assert dates == ["2025-12-01", "2025-12-02", "2025-12-03"]


def test_a_held_chain_is_explained_shown_and_cancelled(site):
    site.define("""
        days = Asset("days", period="day")

        @workflow
        def load(): approval() >> sleep("1ms", outlets=[days])

        @workflow(on=days)
        def report(): sleep("1ms")
    """)
    up = Probed(site, "up", site.project)
    token = site.client.create_token("ops", "operator").token
    with Client(url=up.process.url, token=token) as remote:
        plan = remote.backfill("load", "2025-11-05", "2025-11-07", segment="eu")
        assert [len(each.slots) for each in plan.dependants] == [3]
        for run, answer in zip(plan.runs, (remote.approve, remote.cancel), strict=False):
            eventually(lambda run=run: "is waiting" in remote.why(run))
            answer(run)
            remote.wait(run)
        eventually(lambda: f"backfill {plan.id} are held until" in remote.why("report"))
        progress = remote.backfill_progress(plan.id)
        assert (progress.waiting, progress.has_ended) == (["report"], False)
        assert "Still to come: report" in up.get(f"/runs?backfill={plan.id}")[1]
        remote.cancel(plan.id)
        eventually(lambda: remote.backfill_progress(plan.id).has_ended)
    assert runs_of(site, plan.id, "report") == [("2025-11-05/eu", "cancelled")]
    assert "load did not succeed for 2025-11-06/eu" in site.client.why("report")
    site.cli("repair", "--workflow", "report", "--backfill", plan.id, "--state", "cancelled")
    eventually(lambda: runs_of(site, plan.id, "report") == [("2025-11-05/eu", "success")])


def test_which_runs_are_requested(site):
    site.up("""
        months = Asset("months", period="month", timezone="Asia/Tokyo")

        @workflow
        def plain(): sleep("1ms")

        @workflow
        def monthly(): sleep("1ms", outlets=[months])

        @workflow(on=FileArrival("inbox"))
        def ingest(): sleep("1ms")
    """)

    def planned(*arguments, **options):
        plan = site.client.backfill(*arguments, **options, dry_run=True)
        return [slot.partition for slot in plan.slots]

    site.client.start("plain", partition="2025-11-05T00", wait=True)
    assert planned("plain", "2025-11-05", "2025-11-05") == ["2025-11-05"]
    assert planned("monthly", "2025-09-01", "2025-11-30") == ["2025-09", "2025-10", "2025-11"]
    with pytest.raises(UsageError, match=r"needs files .* headrace start ingest --file"):
        planned("ingest", "2025-11-05", "2025-11-05")

    hours = planned("plain", "2025-11-05", "2025-11-05T02", period="hour")
    assert hours == ["2025-11-05T01", "2025-11-05T02"]
    site.client.emit("months", partition="2025-10")
    plan = site.json("backfill", "monthly", "--from", "2025-09", "--to", "2025-11", "--missing")
    assert [slot["partition"] for slot in plan["slots"]] == ["2025-09", "2025-11"]
    assert site.client.show(plan["runs"][0]).logical_time.isoformat() == "2025-08-31T15:00:00+00:00"
    assert planned("monthly", "2025-09", "2025-11", missing=True) == []
    with pytest.raises(UsageError, match="plain has none"):
        planned("plain", "2025-11-05", "2025-11-05", missing=True)
