"""An installation that a released version wrote opens whole, and its work goes on."""

import json
import lzma
from pathlib import Path

import pytest

from headrace_events.installation.installation import STORAGE_FORMAT
from tests.stored.history import as_far_as, read_history
from tests.support.site import Site, states

HERE = Path(__file__).parent


def unpacked(fixture, name):
    return lzma.decompress((HERE / fixture / f"{name}.xz").read_bytes())


@pytest.mark.parametrize("format", range(1, STORAGE_FORMAT + 1))
def test_history_reads_the_same_and_unfinished_work_finishes(format, tmp_path):
    (tmp_path / "bus").mkdir()
    (tmp_path / "bus" / "bus.sqlite").write_bytes(unpacked(f"format-{format}", "bus.sqlite"))
    then = json.loads(unpacked(f"format-{format}", "history.json"))
    runs = {run["workflow"]: run["id"] for run in then["runs"]}
    assert {run["workflow"]: run["state"] for run in then["runs"]} == {
        "dispatch": "success",
        "stocktake": "success",
        "restock": "failed",
        "bookkeeping": "failed",
        "sale": "running",
        "overnight": "running",
    }

    with Site(tmp_path, str(tmp_path / "bus"), "headrace") as site:
        client = site.client
        assert as_far_as(then, read_history(client)) == then
        assert len(client.show(runs["stocktake"]).tasks["catalogue"].result) == 5000
        assert "crème brûlée" in site.cli("logs", runs["stocktake"]).stdout

        # Nothing is deployed again, so it is the stored graphs and code that run.
        everything = ("trigger", "planner", "dispatcher", "runner", "notifier")
        site.serve(*everything, env={"HEADRACE_QUEUES": "default,night"})

        assert client.wait(runs["overnight"]).tasks["count"].result == 5000

        client.approve(runs["sale"])
        assert client.wait(runs["sale"]).tasks["double_2"].result == 40

        client.set_variable("ledger", "open")
        repaired = client.wait(client.repair(runs["bookkeeping"]))
        assert set(states(repaired).values()) == {"success"}
        assert repaired.tasks["double"].result == 10000
        assert len(repaired.tasks["catalogue"].history) == 1

        def causes(workflow, count):
            return [run.tasks["causes"].result for run in site.ended(workflow, count)]

        client.emit("prices", {"batch": 1})
        assert causes("margins", 1) == [["orders:1", "prices:1"]]

        client.emit("orders", {"batch": "again"}, id="order-1")
        client.emit("orders", {"batch": 2}, id="order-2")
        assert causes("dispatch", 2) == [["orders:1"], ["orders:2"]]

        assert client.runs("refunds") == []
        client.resume("refunds")
        assert causes("refunds", 2) == [["returns:1"], ["returns:2"]]

        assert client.show(runs["restock"]).state == "failed"
        assert client.dead_letters() == []


@pytest.mark.long
def test_a_killed_release_s_task_holds_its_pool_until_it_is_written_off(tmp_path):
    (tmp_path / "bus").mkdir()
    (tmp_path / "bus" / "bus.sqlite").write_bytes(unpacked("killed-cb2d78b", "bus.sqlite"))
    then = json.loads(unpacked("killed-cb2d78b", "history.json"))
    (run,) = then["runs"]
    serving = run["tasks"]["serve"]["items"].values()
    assert [each["state"] for each in serving] == ["running", "queued", "queued"]

    with Site(tmp_path, str(tmp_path / "bus"), "headrace") as site:
        client = site.client
        assert as_far_as(then, read_history(client)) == then
        client.set_variable("till", "working")
        site.serve("runner", "planner", "dispatcher", env={"HEADRACE_LEASE": "3s"})

        ended = client.wait(run["id"])
        assert (ended.tasks["takings"].result, ended.tasks["customers"].attempts) == (60, 1)
        lost, *others = ended.tasks["serve"].items.values()
        assert [each.attempts for each in (lost, *others)] == [2, 1, 1]
        statuses = client.watch(from_start=True, tasks=True)
        written_off = next(each for each in statuses if each.state == "waiting")
        assert "was lost" in written_off.error
        assert all(each.started_at >= written_off.time for each in others)
