"""A pause holds the queued runs that a trigger requested, and a discard drops them."""

import json

import pytest

from headrace import run_workflow, task, workflow
from headrace_events.messages.operations import Action, DiscardQueued, RepairRun, Reply
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import ByHand, CancelRun, PauseChanged
from tests.support.cores import only
from tests.support.planning import Planning, build, failure

PAUSE, RESUME = PauseChanged("flow", paused=True), PauseChanged("flow", paused=False)


@task
def work(): ...


def triggered(run_ids, **options):
    world = Planning(workflow(lambda: work(), name="flow", **options))
    for run_id in run_ids:
        world.start(run_id, events=[run_id])
    return world


def started(world):
    statuses = only(RunStatus, world.messages)
    return [each.run_id for each in statuses if (each.workflow, each.state) == ("flow", "running")]


def test_a_pause_holds_triggered_runs_through_a_restart_and_resume_keeps_their_order():
    names = [f"run{number}" for number in range(500)]
    world = triggered(names)
    world.send(PAUSE)
    world.start("by hand", events=["file"], by_hand=ByHand("ada")).start("overtaken", events=["x"])
    world.driver.restore()
    world.finish()
    assert started(world) == ["run0", "by hand"]
    world.send(RESUME)
    world.finish()
    assert started(world)[2:] == [*names[1:], "overtaken"]
    assert not [key for key in world.driver.state if key.startswith("queued/")]


def test_a_request_that_the_pause_overtook_is_held_although_there_is_room():
    world = triggered("")
    world.send(PAUSE)
    assert world.start("a", events=["a"]).state("a") == "queued"
    world.send(RESUME)
    assert world.state("a") == "running"


def test_child_runs_and_repairs_go_on_during_a_pause():
    world = triggered("abc")
    world.deploy(build(workflow(lambda: run_workflow("flow"), name="parent")))
    world.send(PAUSE)
    world.send(CancelRun("flow", "c", "No."))
    world.send(RepairRun("request", "flow", "me", "c"))
    world.start("p", "parent").finish()
    assert [world.state(run) for run in "abcp"] == ["success", "queued", "success", "success"]


def repaired_in_a_pause(held, key):
    """a is being repaired, and b, c and d wait for their repairs behind the held runs."""
    world = triggered("")
    for run_id in "abcd":
        world.start(run_id, events=[run_id], key=key)
    world.finish(lambda _: failure())
    world.send(PAUSE)
    for run_id in held:
        world.start(run_id, events=[run_id], key=key)
    for run_id in "abcd":
        world.send(RepairRun(run_id, "flow", "me", run_id))
    return world


@pytest.mark.parametrize("key", [None, "alice"])
@pytest.mark.parametrize("count", [1, 450])
def test_repairs_from_a_pause_stay_ahead_of_the_held_runs_after_the_resume(count, key):
    held = [f"held{number}" for number in range(count)]
    world = repaired_in_a_pause(held, key)
    world.send(RESUME)
    world.start("later", events=["later"], key=key).start("by hand", by_hand=ByHand("ada"), key=key)
    world.driver.restore()
    world.finish()
    assert started(world)[4:] == [*"abcd", *held, "later", "by hand"]
    assert not [name for name in world.driver.state if name.startswith(("queued", "key-"))]


@pytest.mark.parametrize("key", [None, "alice"])
@pytest.mark.parametrize("cancelled", ["b", "d", "bcd"])
def test_held_runs_keep_their_order_if_a_repair_ahead_of_them_is_cancelled(cancelled, key):
    world = repaired_in_a_pause("xy", key)
    for change in (RESUME, PAUSE, RESUME):
        world.send(change)
    world.start("z", events=["z"], key=key)
    for run_id in cancelled:
        world.send(CancelRun("flow", run_id, "No."))
    world.finish()
    assert started(world)[4:] == [each for each in "abcdxyz" if each not in cancelled]


@pytest.mark.parametrize("key", [None, "alice"])
def test_a_later_event_is_not_merged_into_a_run_that_is_ahead_of_a_held_one(key):
    world = triggered("", overlap="coalesce")
    world.start("a", events=["a"], key=key).start("held", events=["x"], key=key)
    world.send(PAUSE)
    world.start("by hand", by_hand=ByHand("ada"), key=key)
    world.send(RESUME)
    world.start("later", events=["y"], key=key).finish()
    assert started(world) == ["a", "by hand", "held", "later"]


def test_a_run_that_was_cancelled_in_the_queue_is_repaired_in_its_turn():
    world = triggered("ab")
    world.finish(lambda _: failure())
    world.send(PAUSE)
    world.start("c", events=["c"]).send(CancelRun("flow", "c", "No."))
    for run_id in "abc":
        world.send(RepairRun(run_id, "flow", "me", run_id))
    world.send(RESUME)
    world.finish()
    assert started(world)[2:] == list("abc")


@pytest.mark.parametrize("overlap", ["coalesce", "skip", "replace"])
def test_held_runs_and_the_others_do_not_overlap(overlap):
    world = triggered("", overlap=overlap)
    world.send(PAUSE)
    world.start("held", events=["x"]).start("by hand", by_hand=ByHand("ada"))
    world.start("held too", events=["y"])
    world.finish()
    assert (world.state("by hand"), started(world)) == ("success", ["by hand"])


@pytest.mark.parametrize("paused", [False, True])
def test_discard_skips_the_triggered_runs_that_were_queued_in_bounded_steps(paused):
    names = [f"run{number}" for number in range(1000)]
    world = triggered(names).start("by hand", events=["file"], by_hand=ByHand("ada"))
    world.send(PauseChanged("flow", paused))
    first_step = world.driver.feed(DiscardQueued("request", "flow", "me", discarded=7))
    assert 0 < len(first_step) < 500
    world.note(first_step)
    world.driver.restore()
    world.start("later", events=["later"])
    for name in names[1:]:
        run = world.runs[name]
        assert (run.state, run.reason, run.events) == ("skipped", "Discarded by me.", f'["{name}"]')
    assert [each.answer.json for each in only(Reply, world.messages)] == ["1006"]
    assert [each.detail for each in only(Action, world.messages)] == [None, "1,006 events"]
    world.send(RESUME)
    world.finish()
    assert started(world) == ["run0", "by hand", "later"]


def test_a_discarded_run_shows_and_counts_the_events_merged_into_it():
    world = triggered("abcd", overlap="coalesce")
    world.send(DiscardQueued("request", "flow", "me"))
    assert json.loads(world.runs["b"].events) == ["b", "c", "d"]
    assert only(Reply, world.messages)[0].answer.json == "3"


@task
def fixed(): ...


def deploy_and_resume(world, body, **options):
    """Gives the resume, as the trigger service would send it a moment later."""
    world.deploy(build(workflow(body, name="flow", **options)))
    world.advance(1)
    return PauseChanged("flow", paused=False, release=world.releases["flow"])


def tasks_run(world):
    return sorted(world.tasks)


def test_held_runs_start_with_the_code_that_is_deployed_at_the_resume():
    world = triggered(["active", "held"])
    world.send(PAUSE)
    world.start("by hand", events=["file"], by_hand=ByHand("ada"))
    world.send(deploy_and_resume(world, lambda: fixed()))
    world.finish()
    assert tasks_run(world) == [("active", "work"), ("by hand", "work"), ("held", "fixed")]
    assert world.runs["held"].version == world.releases["flow"].version


def test_a_run_that_is_requested_after_the_resume_keeps_its_own_newer_code():
    world = triggered(["active"])
    world.send(PAUSE)
    world.send(deploy_and_resume(world, lambda: fixed()))
    world.deploy(build(workflow(lambda: fixed.options(name="newest")(), name="flow")))
    world.start("later", events=["x"]).finish()
    assert tasks_run(world) == [("active", "work"), ("later", "newest")]


def test_a_held_run_whose_parameters_no_longer_fit_fails_and_does_not_run_the_old_code():
    def as_text(size: str = "large"):
        work()

    def as_number(size: int = 1):
        fixed()

    world = Planning(workflow(as_text, name="flow"))
    world.start("active", events=["a"]).start("held", events=["b"]).send(PAUSE)
    world.send(deploy_and_resume(world, as_number))
    world.start("later", events=["c"]).finish()
    assert tasks_run(world) == [("active", "work"), ("later", "fixed")]
    assert world.runs["held"].state == "failed"
    assert "deployed during the pause" in world.runs["held"].reason
