"""Starting runs, finding them, and acting on them."""

from datetime import UTC, date, datetime

import pytest

from headrace import UsageError
from headrace_model.errors import NotFound
from tests.support.in_process import awaiting_review
from tests.support.site import states


def ids(runs):
    return [run.id for run in runs]


def rejected(client):
    run = awaiting_review(client)
    client.approve(run, reject=True)
    assert client.wait(run).state == "failed"
    return run


def test_a_run_has_its_parameters_with_defaults_and_the_time_of_its_partition(client):
    run = client.start("report", {"rows": 3}, partition="2026-03-01", wait=True)
    assert (run.state, run.params) == ("success", {"region": "eu", "rows": 3})
    assert (run.partition, run.logical_time) == ("2026-03-01", datetime(2026, 3, 1, tzinfo=UTC))
    assert client.show(run.id[:8]) == run


def test_a_mistaken_start_is_refused_and_leaves_no_trace(client):
    with pytest.raises(NotFound, match="Did you mean 'report'"):
        client.start("reprot")
    with pytest.raises(UsageError, match="Did you mean 'rows'"):
        client.start("report", {"row": 1})
    with pytest.raises(UsageError, match="rows"):
        client.start("report", {"rows": "many"})
    with pytest.raises(UsageError, match="There is no file"):
        client.start("report", files="missing.csv")
    assert [each.verb for each in client.audit()] == ["deploy"]


def test_runs_are_listed_newest_first_by_filter_and_by_page(client):
    first, second = (client.start("report", at=date(2026, 3, day), wait=True).id for day in (1, 2))
    waiting = awaiting_review(client)
    assert ids(client.runs()) == [waiting, second, first]
    assert ids(client.runs("release")) == ids(client.runs(states="running")) == [waiting]
    assert ids(client.runs(tag="sales")) == [second, first]
    assert ids(client.runs("release", tag="sales")) == []
    assert ids(client.runs(date="2026-03-01")) == [first]
    assert ids(client.runs(limit=1, before=waiting)) == [second]
    with pytest.raises(UsageError, match="Did you mean 'failed'"):
        client.runs(states="faild")


def test_a_range_gives_the_latest_ended_run_of_each_date(client):
    runs = [client.start("report", at=date(2026, 3, day), wait=True).id for day in (2, 1, 2, 3)]
    assert client.runs_between("report", "2026-03-01", "2026-03-02") == [runs[1], runs[2]]


def test_an_approval_is_answered_once(client):
    run = awaiting_review(client)
    with pytest.raises(UsageError, match="Did you mean 'review'"):
        client.approve(run, "reveiw")
    assert client.approve(run) == "review"
    assert states(client.wait(run)) == {"review": "success", "ship": "success"}
    with pytest.raises(UsageError, match="is not waiting for an approval"):
        client.approve(run)


def test_cancelling_a_run_lets_the_queued_one_start(client):
    run, queued = awaiting_review(client), client.start("release")
    assert "max_concurrent_runs" in client.why(queued)
    statuses = client.watch("release")
    client.cancel(run)
    assert client.wait(run).state == "cancelled"
    assert next(each for each in statuses if each.state == "running").run_id == queued
    with pytest.raises(UsageError, match="has already ended as cancelled"):
        client.cancel(run)


def test_a_repair_asks_again_in_the_same_run(client):
    run = rejected(client)
    statuses = client.watch("release", tasks=True)
    assert client.repair(run[:8]) == run
    next(each for each in statuses if each.state == "waiting")
    client.approve(run)
    repaired = client.wait(run)
    assert (repaired.state, repaired.repairs) == ("success", 1)


def test_marking_a_failed_task_lets_what_follows_it_run(client):
    run = rejected(client)
    with pytest.raises(UsageError, match="success or skipped, not 'failed'"):
        client.mark(run, "review", "failed")
    client.mark(run, "review", "success")
    assert states(client.wait(run)) == {"review": "success", "ship": "success"}


def test_a_rerun_repeats_a_task_that_succeeded(client):
    before = client.start("report", wait=True)
    with pytest.raises(NotFound, match="Did you mean 'build'"):
        client.rerun(before.id, "biuld")
    after = client.wait(client.rerun(before.id, "build", {"region": "us"}))
    assert after.tasks["build"].ended_at > before.tasks["build"].ended_at
    assert (after.state, after.params["region"]) == ("success", "us")


def test_a_backfill_passes_over_the_dates_that_have_succeeded(client):
    client.start("report", partition="2026-03-02", wait=True)
    dry = client.backfill("report", "2026-03-01", "2026-03-03", dry_run=True)
    assert (dry.id, dry.passed_over, len(client.runs())) == (None, 1, 1)

    plan = client.backfill("report", "2026-03-01", "2026-03-03")
    assert plan.slots == dry.slots
    assert [client.wait(run).logical_time.day for run in plan.runs] == [1, 3]
    assert set(ids(client.runs(backfill=plan.id))) == set(plan.runs)


def test_a_backfill_of_the_future_is_refused(client):
    with pytest.raises(UsageError, match="2999-01-01 is in the future"):
        client.backfill("report", "2999-01-01", "2999-01-02")
