from headrace.client.pruning import _predecessors_by_key
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.messages.operations import HistoryPruned
from headrace_events.messages.payloads import Payload
from tests.support.history import at, run, task


def ids(history):
    return {each.run_id for each in history.runs.statuses(RunFilter())}


async def test_pruning_removes_old_runs_but_for_those_that_are_spared(history, publish):
    await publish(
        *(run("old", "success", 1), task("load", "success", 1, run_id="old")),
        *(run("spared", "success", 2, logical=7), run("active", "running", 3, logical=7)),
        run("recent", "success", 20),
    )
    assert history.pruning.runs_ended_before(at(10)) == {"old", "spared"}
    assert history.pruning.partners_of_active_runs() == {"spared", "active"}
    first = history.pruning.first_offsets(topics.RUN_STATUS)["daily"]

    await publish(HistoryPruned(at(10), Payload('["spared"]')))

    assert ids(history) == {"spared", "active", "recent"}
    assert history.attempts.task_names("old") == set()
    assert history.pruning.oldest_request() == 2
    assert history.pruning.first_offsets(topics.RUN_STATUS) == {"daily": first + 1}


async def test_a_pruned_run_stays_hidden_if_its_records_are_read_later(history, publish):
    await publish(HistoryPruned(at(10), Payload("[]")))
    await publish(run("old", "success", 1))

    assert ids(history) == set()
    assert history.runs.find("old") is None
    assert history.pruning.runs_ended_before(at(10)) == set()


async def test_a_run_with_the_key_or_partition_of_an_active_one_is_needed(history, publish):
    await publish(
        run("active", "running", 1, logical=1, key="k", partition="p"),
        run("key", "success", 2, logical=2, key="k"),
        run("partition", "success", 3, logical=3, partition="p"),
        run("other", "success", 4, logical=4, key="j"),
    )
    assert history.pruning.partners_of_active_runs() == {"active", "key", "partition"}


def test_each_key_keeps_the_runs_that_depends_on_past_looks_back_to():
    states = {"a1": "success", "a2": "failed", "b1": "success", "b2": "success", "a3": "skipped"}
    states |= {"c1": "success", "c2": "success", "c3": "running", "c4": "success"}
    newest_first = [run(id, state, 1, key=id[0]) for id, state in reversed(states.items())]
    assert _predecessors_by_key(newest_first) == {"a2", "a3", "b2", "c2", "c3", "c4"}
