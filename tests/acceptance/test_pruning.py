"""What `prune` removes, and what it must not."""

import asyncio
import json
import time
from datetime import timedelta

import msgspec
import pytest

from headrace import AsyncClient, UsageError
from headrace.client import pruning
from headrace.history.pruning import RUN_TOPICS
from headrace_events.config.loading import load_settings
from headrace_events.config.settings import parse_setting
from headrace_events.installation.installation import connect
from headrace_model.durations import parse_age
from tests.support.buses import long_on_kafka, values_in


@pytest.fixture
def no_grace(monkeypatch):
    monkeypatch.setattr(pruning, "BLOB_GRACE", timedelta(0))


@long_on_kafka
def test_prune_removes_old_runs_and_their_data_but_nothing_that_is_needed(any_site, no_grace):
    site = any_site
    source = """
        @workflow(max_concurrent_runs=2)
        def flow(hold: bool = False):
            large = task(lambda: print("a log line") or "x" * 1_000_000, name="large")()
            large >> task(lambda hold: hold and gate("hold"), name="hold")(hold) >> task(len)(large)
    """
    site.define(source)
    site.client.deploy(site.project)
    *_, runner = site.serve("trigger", "planner", "dispatcher", "runner")
    old = site.client.start("flow", wait=True).id
    gate, live = site.gate("hold"), site.client.start("flow", {"hold": True})
    gate.wait_for_task()
    site.client.deploy(site.define(source + "    # a newer version").parent)

    assert site.json("prune", "--older-than", "1h")["runs"] == 0
    assert site.json("prune", "--older-than", "0s", "--dry-run")["runs"] == 1
    pruned = site.client.prune(0)
    assert (pruned.runs, pruned.freed_bytes // 1_000_000) == (1, 1)

    runner.terminate()  # so that the rest needs its code and its data from the bus
    gate.open()
    site.serve("runner")
    assert site.client.wait(live).tasks["len"].result == 1_000_000
    fresh_cache = {"HEADRACE_CACHE_DIR": str(site.folder / "fresh")}
    assert [run["id"] for run in site.json("runs", env=fresh_cache)] == [live]
    assert "a log line" in site.cli("logs", live, env=fresh_cache).stdout
    assert "There is no run" in site.cli("show", old, status=2).stderr
    assert site.client.start("flow", wait=True).state == "success"
    assert "needs a unit" in site.cli("prune", "--older-than", "30", status=2).stderr
    verbs = [each["verb"] for each in json.loads(site.cli("audit", "--json").stdout)]
    assert (verbs[1], verbs.count("prune")) == ("prune", 2)


@pytest.mark.parametrize(
    ("age", "fix"),
    [(90, "as in 90d"), ("90", "as in 90d"), (" 1.5", "as in 1.5d"), ("6m", "180d or 360s")],
)
async def test_an_age_that_may_be_meant_as_days_or_months_is_refused(tmp_path, age, fix):
    with pytest.raises(UsageError, match=fix):
        await AsyncClient(tmp_path).prune(age)


def test_an_age_with_its_unit_is_taken():
    ages = ("90d", "1h30m", "500ms", timedelta(days=2), 0)
    assert [parse_age(age).total_seconds() for age in ages] == [7776000, 5400, 0.5, 172800, 0]


@long_on_kafka
def test_an_old_run_that_waits_keeps_all_its_own_and_holds_nothing_else_back(any_site, no_grace):
    site = any_site
    site.define("""
        @workflow
        def flow():
            task(lambda: print("a log line") or "x" * 1_000_000, name="large")()

        @task(queue="nobody")
        def measure(values):
            return sum(map(len, values))

        @workflow
        def held():
            large = task(lambda: print("my own line") or "x" * 1_000_000, name="large")()
            large >> approval(name="review") >> task(len)(large)
            measure([task(lambda: "y" * 40_000, name=f"part{n}")() for n in range(3)])
    """)
    site.client.deploy(site.project)
    site.serve("trigger", "planner", "dispatcher", "runner")
    held = site.client.start("held")
    site.reaches("waiting", "review")
    site.reaches("queued", "measure")
    stale_cache = {"HEADRACE_CACHE_DIR": str(site.folder / "stale")}
    assert [run["id"] for run in site.json("runs", env=stale_cache)] == [held]
    before = site.client.show(held)
    for _ in range(3):
        site.client.start("flow", wait=True)

    pruned = site.client.prune(0)

    assert (pruned.runs, pruned.freed_bytes // 1_000_000) == (3, 3)
    assert [site.client.prune(0).freed_bytes for _ in range(2)] == [0, 0]
    assert asyncio.run(records_in(site, *RUN_TOPICS)) == []
    fresh_cache = {"HEADRACE_CACHE_DIR": str(site.folder / "fresh")}
    for cache in (fresh_cache, stale_cache):
        assert [run["id"] for run in site.json("runs", env=cache)] == [held]
        assert site.json("show", held, env=cache) == json.loads(msgspec.json.encode(before))
        assert "my own line" in site.cli("logs", held, env=cache).stdout
    site.serve("runner", env={"HEADRACE_QUEUES": "nobody"})
    site.client.approve(held)
    tasks = site.client.wait(held).tasks
    assert (tasks["len"].result, tasks["measure"].result) == (1_000_000, 120_000)

    assert site.client.prune(0).runs == 1
    assert site.json("runs", env={"HEADRACE_CACHE_DIR": str(site.folder / "last")}) == []
    assert site.json("runs", env=stale_cache) == []


async def records_in(site, *wanted):
    async with connect(load_settings(None, bus=site.bus, namespace=site.namespace)) as installation:
        partitions = [each for topic in wanted for each in installation.partitions(topic)]
        return [value for each in partitions for value in await values_in(installation.bus, each)]


@long_on_kafka
def test_with_retention_separate_services_prune_by_themselves(any_site):
    site = any_site
    site.define("""
        @workflow(on=Cron("0 0 1 1 *"), max_concurrent_runs=9)
        def yearly():
            empty()
    """)
    site.client.deploy(site.project)
    trigger, _ = site.serve("trigger", "planner", env={"HEADRACE_RETENTION": "1s"})
    site.serve("dispatcher", "runner")
    backfill = ("backfill", "yearly", "--from", "2020-01-01", "--to", "2022-01-01")
    site.cli(*backfill)

    while site.client.runs() or site.client.audit():
        assert trigger.poll() is None
        time.sleep(0.1)

    plan = site.json(*backfill[:-1], "2023-01-01", "--dry-run")
    assert ([slot["logical_time"][:4] for slot in plan["slots"]], plan["passed_over"]) == (
        ["2023"],
        3,
    )
    assert len(site.json(*backfill, "--include-succeeded", "--dry-run")["slots"]) == 3


def test_init_sets_a_retention_and_leaves_settings_that_are_there(site):
    site.cli("init", "new")
    assert load_settings(site.folder / "new").retention == timedelta(days=90)

    settings = site.write("headrace.toml", "slots = 2")
    site.cli("init", site.project)
    assert settings.read_text() == "slots = 2"


@pytest.mark.parametrize(("value", "fix"), [(90, "90d"), ("6m", "180d"), ("0s", "leave it out")])
def test_a_retention_that_would_remove_nearly_everything_by_mistake_is_refused(value, fix):
    with pytest.raises(UsageError, match=fix):
        parse_setting("retention", value, "retention")
