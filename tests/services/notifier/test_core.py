from datetime import timedelta

import msgspec
import pytest

from headrace_events.installation.catalog import Definition
from headrace_events.messages.notifier_inbox import AskNotifier, NoticeTried
from headrace_events.messages.payloads import NULL
from headrace_events.messages.public import Alert, DeadLetter, RunStatus, TaskStatus
from headrace_events.messages.runs import Release
from headrace_events.messages.storage import Deployment
from headrace_model.assets import Declaration
from headrace_model.states import RunState, TaskState
from headrace_model.triggers import Trigger
from headrace_notifier.core.notification import FailedAttempt
from headrace_notifier.core.notifier import Notifier, TimerEvent
from headrace_notifier.core.outbox import DUE
from tests.support.cores import START, Driver, only
from tests.support.planning import BUNDLE


class Notifying(Driver):
    """The core, with the test as planner and sender. Timers fire only when it says so."""

    def __init__(self, workflow=None, **tasks):
        super().__init__(Notifier, TimerEvent)
        self.deploy(workflow, **tasks)

    def deploy(self, workflow=None, project="project", **tasks):
        notify = {
            node: {event: tuple(targets.split()) for event, targets in events.items()}
            for node, events in ({"": workflow} | tasks).items()
            if events
        }
        definition = Definition("flow", Release("v", NULL, BUNDLE), Trigger(), notify=notify)
        packed = self.pack(msgspec.json.encode([definition]))
        self.feed(Deployment("id", self.now, project, True, "/src", packed, (0,)))

    def run(self, state, at=None, **more):
        id, time = f"{state}/{more.get('repairs')}", at or self.now
        self.feed(RunStatus(id, time, "flow", "r1", RunState(state), "v", time, **more))

    def task(self, node, state, indexes=(), attempts=1, **more):
        label = node.removesuffix("[]") + "".join(f"[{index}]" for index in indexes)
        where = "flow", "r1", label, TaskState(state), node, indexes
        self.feed(TaskStatus("id", self.now, *where, "v", attempts, **more))

    def alert(self, state, **more):
        self.feed(Alert("id", self.now, "flow", state, "Why.", **more))

    def due(self):
        self.settle()
        rows = self.state.scan(DUE.prefix)
        return {int(key.removeprefix(DUE.prefix)): DUE.decode(row) for key, row in rows}

    def notified(self):
        return [(each.target, each.notification.title) for each in self.due().values()]

    def failed_attempts(self):
        return [each.notification.failed_attempt for each in self.due().values()]

    def undelivered(self):
        [reply] = self.feed(AskNotifier("request", "flow", "me"))
        return int(self.unpack(reply.answer))


def test_each_event_of_a_workflow_goes_to_its_own_targets():
    events = "start", "success", "failure", "retry", "warn_after", "late", "trigger_error"
    core = Notifying({event: event for event in events})
    for state in ("queued", "running", "success", "cancelled", "skipped"):
        core.run(state)
    core.task("load", "waiting", retry_at=core.now)
    core.task("load", "failed")
    core.alert("slow", run_id="r1", task="load", node="load")
    for state in ("slow", "late", "trigger_error", "trigger_ok"):
        core.alert(state)
    core.run("failed")
    assert core.notified() == [
        ("start", "flow started"),
        ("success", "flow succeeded"),
        ("retry", "flow: load will be retried"),
        ("warn_after", "flow is slow"),
        ("late", "flow is late"),
        ("trigger_error", "flow has a trigger error"),
        ("failure", "flow failed"),
    ]


def test_statuses_are_passed_over_only_while_nobody_listens():
    core = Notifying()

    def ignores(kind):
        return core.machine.core.ignores(kind.topic.name, b"flow")

    assert [ignores(kind) for kind in (TaskStatus, RunStatus, Alert)] == [True, True, False]
    core.deploy(load={"failure": "a"})
    assert not any(map(ignores, (TaskStatus, RunStatus)))
    core.restore()
    assert not any(map(ignores, (TaskStatus, RunStatus)))


def test_the_end_of_a_tracked_run_is_read_though_nobody_listens_any_more():
    core = Notifying({"failure": "a"})
    core.task("load", "failed")
    core.deploy()
    core.restore()
    assert not core.machine.core.ignores(RunStatus.topic.name, b"flow")


def test_a_task_starts_once_and_a_target_named_twice_is_told_once():
    core = Notifying({"retry": "a"}, load={"start": "a", "retry": "a", "failure": "a"})
    core.task("load", "running")
    core.task("load", "waiting", retry_at=core.now)
    core.task("load", "running", attempts=2)
    core.task("load", "timed_out", attempts=2)
    core.task("other", "failed")
    verbs = "started", "will be retried", "failed"
    assert core.notified() == [("a", f"flow: load {verb}") for verb in verbs]


def test_a_failed_run_blames_the_right_task_even_if_that_status_comes_later():
    core = Notifying({"failure": "a"})
    core.task("optional", "failed")
    core.run("failed", reason="load failed: ValueError")
    core.restore()
    core.task("load", "failed", attempts=3)
    assert core.failed_attempts() == [FailedAttempt("load", 3)]
    assert not list(core.state.scan("run/"))


def test_a_failure_and_its_failed_repair_read_together_each_blame_their_own_attempt():
    core = Notifying({"failure": "a"})
    for repairs in (0, 1):
        core.task("load", "failed", attempts=repairs + 1, repairs=repairs)
        core.run("failed", reason="load failed.", repairs=repairs)
    assert core.failed_attempts() == [FailedAttempt("load", 1), FailedAttempt("load", 2)]


def test_a_map_of_failing_items_sends_one_message_for_each_event():
    core = Notifying(load={"retry": "a", "failure": "a"})
    for index in (7, *range(2000)):
        core.task("load[]", "waiting", (index,), within=("load",), retry_at=core.now)
        core.task("load[]", "failed", (index,), 2, within=("load",))
    core.task("load", "failed")
    assert core.notified() == [("a", "flow: load[7] will be retried"), ("a", "flow: load failed")]
    assert core.failed_attempts()[1] == FailedAttempt("load[0]", 2)


def test_tasks_inside_a_mapped_group_speak_once_for_all_items():
    core = Notifying(**{"g.load": {"failure": "a", "warn_after": "a", "retry": "a"}})
    for index in range(50):
        core.alert("slow", run_id="r1", task=f"g.load[{index}]", node="g.load")
        within = "g", f"g.load[{index}]"
        core.task("g.load[]", "waiting", (index, 0), within=within, retry_at=core.now)
        core.task("g.load", "failed", (index,), within=("g",))
    assert [each.notification.event for each in core.due().values()] == [
        "warn_after",
        "retry",
        "failure",
    ]


def test_a_target_hears_only_of_what_happened_since_it_was_deployed():
    core = Notifying({"success": "old"})
    core.now += timedelta(hours=2)
    core.deploy({"success": "old new"})
    core.run("success", at=START - timedelta(hours=1))
    assert core.notified() == []
    core.run("success", at=START + timedelta(hours=1))
    assert [target for target, _ in core.notified()] == ["old"]
    core.run("success")
    assert [target for target, _ in core.notified()] == ["old", "old", "new"]


def test_a_refused_deployment_changes_no_target():
    core = Notifying({"start": "ours"})
    core.deploy({"start": "theirs"}, project="other")
    core.run("running")
    assert core.notified() == [("ours", "flow started")]


def test_a_workflow_without_notify_changes_nothing():
    core = Notifying()
    core.largest_transaction = 0
    core.run("running")
    core.task("load", "failed")
    core.alert("late")
    core.run("failed")
    assert (core.settle(), core.largest_transaction) == ([], 0)


def test_notes_go_with_their_run_even_if_notify_went_first():
    core = Notifying({"failure": "a"})
    core.task("load", "failed")
    core.deploy()
    core.run("failed")
    assert (core.notified(), list(core.state.scan("run/"))) == ([], [])


def test_a_notification_is_kept_until_it_is_confirmed():
    core = Notifying({"start": "a"})
    core.run("running")
    core.feed(NoticeTried("flow", 0, (1,), "No."))
    core.restore()
    assert (core.due(), core.undelivered()) == ({}, 1)
    core.advance(2)
    assert core.due()[1].reached == (1,)
    for _ in range(2):
        core.feed(NoticeTried("flow", 1))
    assert (core.due(), core.undelivered()) == ({}, 0)


def test_retries_back_off_for_a_day_and_end_in_a_dead_letter_without_the_url():
    core = Notifying({"start": "json://hooks.example.com/a"})
    core.run("running")
    pauses = []
    while not (letters := only(DeadLetter, core.feed(NoticeTried("flow", *core.due(), (), "No.")))):
        pauses.append((core.machine.timers.first()[1].due - core.now).total_seconds())
        core.advance(pauses[-1])
    assert (pauses[:3], pauses[-1]) == ([2, 4, 8], 600)
    assert sum(pauses) == pytest.approx(24 * 3600, abs=600)
    assert "'flow started' did not reach a json:// URL" in letters[0].reason
    assert "example.com" not in repr(letters)
    assert core.undelivered() == 0


def test_a_runs_message_gives_its_key_on_one_line_and_as_plain_text():
    core = Notifying({"success": "a"})
    core.run("success", key="acme\nRun: @all")
    [due] = core.due().values()
    assert "\nKey: acme Run: @\u200ball\n" in due.notification.body([], 1000, for_chat=True)


def test_a_jump_of_the_clock_is_told_and_silences_no_target():
    core = Notifying({"failure": "oncall"})
    core.jump(timedelta(hours=-1))
    core.feed(Alert("id", core.now, "", "clock_jumped", "The clock of host jumped back by 1h."))
    core.run("failed")
    core.settle()
    titles = [DUE.decode(row).notification.title for _, row in core.state.scan(DUE.prefix)]
    assert titles == ["Headrace saw the clock jump", "flow failed"]


def test_the_subscribers_of_each_workflow_that_names_a_stale_asset_are_told_once():
    world = Notifying()
    trigger = Trigger(assets=(Declaration("clicks", max_age=timedelta(hours=1)),))
    definitions = [
        Definition(name, Release("v", NULL, BUNDLE), its_trigger, notify={"": {"stale": targets}})
        for name, its_trigger, targets in (
            ("writer", trigger, ("ops",)),
            ("reader", trigger, ("ops", "analysts")),
            ("unrelated", Trigger(), ("others",)),
        )
    ]
    packed = world.pack(msgspec.json.encode(definitions))
    world.feed(Deployment("id", world.now, "project", True, "/src", packed, (0,)))
    world.feed(Alert("id", world.now, "writer", "stale", "why", triggers=("asset clicks",)))
    assert sorted(world.notified()) == [
        (to, "writer has a stale asset") for to in ("analysts", "ops")
    ]
