from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.messages.operations import HistoryPruned
from headrace_events.messages.payloads import Payload
from tests.support.history import action, at, deployment, run, task


def ids(history):
    return {each.run_id for each in history.runs.statuses(RunFilter())}


async def test_pruning_removes_old_runs_but_for_those_that_are_spared(history, publish):
    await publish(
        *(run("old", "success", 1), task("load", "success", 1, run_id="old")),
        *(run("spared", "success", 2, logical=7), run("active", "running", 3, logical=7)),
        run("recent", "success", 20),
    )
    assert await history.pruning.count_ended_before(at(10)) == 2
    assert history.pruning.partners_of_active_runs(at(10)) == {"spared", "active"}
    assert history.pruning.runs_that_outlast(at(10), at(30)) == {"active"}

    await publish(HistoryPruned(at(10), Payload('["spared"]')))
    assert ids(history) == {"spared", "active", "recent"}

    await history.catch_up(topics.RUN_STATUS)
    assert ids(history) == {"spared", "active", "recent"}
    assert history.attempts.task_names("old") == set()


async def test_a_pruned_run_stays_hidden_if_its_records_are_read_later(history, publish):
    await publish(HistoryPruned(at(10), Payload("[]")))
    await publish(run("old", "success", 1))

    assert ids(history) == set()
    assert history.runs.find("old") is None
    assert await history.pruning.count_ended_before(at(10)) == 0


async def test_a_cache_that_reads_of_a_prune_before_a_repair_keeps_the_run_whole(history, publish):
    await publish(run("r1", "failed", 1), task("load", "success", 1))

    await publish(HistoryPruned(at(10), Payload("[]")), run("r1", "running", 20, repairs=1))

    assert history.attempts.task_names("r1") == {"load"}


async def test_the_latest_run_of_an_active_runs_key_or_partition_is_its_partner(history, publish):
    await publish(
        run("earlier", "success", 1, logical=1, key="k"),
        run("latest", "success", 2, logical=2, key="k"),
        run("same-day", "success", 3, logical=3, partition="2026-01-01"),
        run("other", "success", 4, logical=4, key="other"),
        run("active", "running", 20, "next", logical=20, key="k", partition="2026-01-01"),
    )
    assert history.pruning.partners_of_active_runs(at(10)) == {"latest", "same-day"}


async def test_only_retention_removes_the_audit_trail_and_replaced_versions(history, publish):
    await publish(
        *(deployment("shop", time, daily=f"v{time}") for time in (1, 2, 3)),
        run("active", "running", 1),
        *(action("a", "start", "active"), action("b", "pause", "daily")),
    )

    async def left_after(pruned):
        await publish(pruned)
        await history.catch_up(topics.RUN_STATUS)
        versions = [each.version for each in history.versions("daily")]
        return versions, [each.id for each in history.actions.about(None, 9)]

    assert await left_after(HistoryPruned(at(10), Payload("[]"))) == (
        ["v3", "v2", "v1"],
        ["b", "a"],
    )
    assert await left_after(HistoryPruned(at(9), Payload("[]"), True)) == (["v3", "v1"], ["a"])
