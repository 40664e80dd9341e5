"""What `prune` removes, and what it must not."""

import json
from datetime import timedelta

import pytest

from headrace import AsyncClient, UsageError
from headrace.client import pruning
from tests.support.buses import long_on_kafka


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
    assert [pruning.age_of(age).total_seconds() for age in ages] == [7776000, 5400, 0.5, 172800, 0]
