"""Backfills: what they request, their place in line, and stopping them."""

import asyncio

import pytest

from headrace import AsyncClient, Unreachable
from headrace.client import backfills
from tests.support.buses import long_on_kafka

DAILY = """
    @task(outlets=["daily"], depends_on_past=True)
    def day():
        mark(context().ds)
        if context().ds == "2026-02-01":
            gate("day")

    @workflow(on=Cron("0 6 * * *", timezone="Asia/Tokyo"), overlap="skip", end="2026-06-01")
    def daily(): day()

    @workflow(on=Asset("daily"))
    def after(): task(lambda: context().partition, name="look")()
"""


@long_on_kafka
def test_backfill_and_its_cancellation(any_site):
    site = any_site
    site.up(DAILY)
    dates = ("--from", "2026-01-01", "--to", "2026-01-04")
    site.cli("backfill", "daily", "--from", "2026-01-02", "--to", "2026-01-02")
    assert site.cli("backfill", "daily", *dates, "--dry-run").stdout.split() == [
        f"{day}T21:00:00+00:00" for day in ("2025-12-31", "2026-01-02", "2026-01-03")
    ]
    done = site.cli("backfill", "daily", *dates, "--concurrency", 3, "--no-outlets")
    assert "3/3" in done.stderr
    assert sorted(site.marks()) == [f"2026-01-0{day}" for day in (1, 2, 3, 4)]
    assert site.marks().index("2026-01-03") < site.marks().index("2026-01-04")

    assert "add --include-succeeded" in site.cli("backfill", "daily", *dates).stderr
    again = site.json(
        "backfill",
        "daily",
        "--from",
        "20260104",
        "--to",
        "20260104",
        "--no-outlets",
        "--include-succeeded",
    )
    assert (len(again["runs"]), site.marks().count("2026-01-04")) == (1, 2)
    future = ("--from", "2999-01-01", "--to", "2999-01-02")
    assert "in the future" in site.cli("backfill", "daily", *future, status=2).stderr

    gate = site.gate("day")
    plan = site.json("backfill", "daily", "--from", "2026-02-01", "--to", "2026-02-28", "--no-wait")
    gate.wait_for_task()
    site.cli("cancel", plan["id"])
    assert {site.client.wait(run_id).state for run_id in plan["runs"]} == {"cancelled"}
    assert len(site.json("runs", "--backfill", plan["id"])) == 28

    site.cli("backfill", "after", "--from", "2026-05-01", "--to", "2026-05-02")
    looks = [run.tasks["look"].result for run in site.ended("after", 3)]
    assert looks == [None, "2026-05-01", "2026-05-02"]  # and nothing from --no-outlets


def test_priority_then_turns_and_a_backfill_last(site):
    site.define(
        """
        @task
        def work(number=0): mark(context().workflow)

        @workflow
        def backlog(): work.map(range(4))

        @workflow
        def newcomer(): work.map(range(2))

        @workflow(defaults={"priority": 1})
        def urgent(): work()

        @workflow(defaults={"priority": 9})
        def old(): work()
        """
    )
    site.client.deploy(site.project)
    site.serve("planner", "dispatcher")
    site.cli("backfill", "old", "--from", "2026-01-01", "--to", "2026-01-01", "--no-wait")
    for name in ("backlog", "newcomer", "urgent"):
        site.cli("start", name)
    site.serve("runner", env={"HEADRACE_SLOTS": "1"})
    site.ended("old")
    assert site.marks() == ["urgent", *["backlog", "newcomer"] * 2, "backlog", "backlog", "old"]


async def test_a_backfill_that_is_cut_short_is_withdrawn_or_says_how_to_finish(site, monkeypatch):
    site.up("@workflow\ndef held(): approval()")
    monkeypatch.setattr(backfills, "_REQUESTS_PER_PUBLISH", 2)
    dates, faults = ("2026-01-01", "2026-01-05"), []
    async with AsyncClient(site.bus, site.namespace) as client:
        installation, _ = await client.connect()
        publish = installation.publish

        async def fail_on_the_third_day(first, *rest):
            if faults and getattr(first, "partition", None) == "2026-01-03":
                raise faults.pop()
            return await publish(first, *rest)

        monkeypatch.setattr(installation, "publish", fail_on_the_third_day)
        faults.append(asyncio.CancelledError())  # as Ctrl-C does
        with pytest.raises(asyncio.CancelledError):
            await client.backfill("held", *dates)
        assert [run.state for run in site.ended("held", 2)] == ["cancelled"] * 2

        faults.append(Unreachable("The bus is away."))
        with pytest.raises(Unreachable, match="2 of its 5 runs are certainly requested"):
            await client.backfill("held", *dates)
        rest = await client.backfill("held", *dates)
    assert [slot.partition for slot in rest.slots] == [f"2026-01-0{day}" for day in (3, 4, 5)]
