"""The notifier's core: which status events are news, and to whom."""

from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog_state import StoredCatalog
from headrace_events.messages import replies
from headrace_events.messages.notifier_inbox import AskNotifier, NoticeTried
from headrace_events.messages.public import Alert, RunStatus, TaskStatus
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import Core, Step
from headrace_model.address import ROOT, Address
from headrace_model.states import RunState, TaskState
from headrace_notifier.core import outbox, run_state
from headrace_notifier.core.notification import FailedAttempt, News, clipped
from headrace_notifier.core.subscribers import AUDIENCES, Audience, redeploy

_RUN_EVENTS = {
    RunState.RUNNING: "start",
    RunState.SUCCESS: "success",
    RunState.FAILED: "failure",
    RunState.CANCELLED: "cancelled",
    RunState.SKIPPED: "skipped",
}
_ALERT_EVENTS = {"slow": "warn_after", "late": "late", "trigger_error": "trigger_error"}


class WrapUp(Struct, frozen=True, tag=True):
    """A run has ended, and all its tasks' statuses have been read."""

    status: RunStatus


TimerEvent: TypeAlias = WrapUp | outbox.Notice


class Notifier(Core):
    def __init__(self, step: Step) -> None:
        self._catalog = StoredCatalog(step)
        # The workflows that have an audience, and some that had one.
        self._listened_to = {name.encode() for name, _ in step.scan(AUDIENCES)}

    def ignores(self, topic: str, key: bytes | None) -> bool:
        return topic == TaskStatus.topic.name and key not in self._listened_to

    def handle(self, step: Step, event: Any) -> None:
        match event:
            case TaskStatus() if audience := _audience(step, event):
                _on_task_status(step, audience, event)
            case Alert() if audience := _audience(step, event):
                _on_alert(step, audience, event)
            case RunStatus():
                _on_run_status(step, event)
            case WrapUp(status):
                if status.state is RunState.FAILED:
                    _tell_of_run(step, status, run_state.run_culprit(step, status))
                run_state.forget(step, status)
            case NoticeTried():
                outbox.on_tried(step, event)
            case outbox.Notice():
                outbox.make_due(step, event)
            case Deployment():
                for name, after in self._catalog.apply(step, event).items():
                    redeploy(step, name, after.definition.notify if after else {}, event.time)
                    if step.get(AUDIENCES, name):
                        self._listened_to.add(name.encode())
            case AskNotifier():
                replies.reply(step, event, outbox.undelivered(step))


def _audience(step: Step, event: RunStatus | TaskStatus | Alert) -> Audience | None:
    audience = step.get(AUDIENCES, event.workflow)
    return audience if audience and audience.earliest <= event.time else None


def _on_run_status(step: Step, status: RunStatus) -> None:
    if status.state is not RunState.FAILED:
        _tell_of_run(step, status)
    # There can be notes with no audience, if `notify` was removed in the middle of the run.
    if status.state.ended and (_audience(step, status) or step.get(run_state.NOTES, status.run_id)):
        # Topics are not ordered against each other, but a timer waits until all are read.
        brief = replace(status, params="{}", events=None, reason=clipped(status.reason))
        step.set_timer(f"end/{status.id}", step.now, WrapUp(brief))


def _tell_of_run(step: Step, status: RunStatus, culprit: FailedAttempt | None = None) -> None:
    if (event := _RUN_EVENTS.get(status.state)) and (audience := _audience(step, status)):
        detail = clipped(status.reason)
        news = News(event, status.time, status.workflow, status.run_id, None, detail, culprit)
        outbox.post(step, news, audience.targets(event, [ROOT], status.time))


def _on_task_status(step: Step, audience: Audience, status: TaskStatus) -> None:
    event = _task_event(status)
    if event is None:
        return
    if event == "failure" and event in audience.since:
        run_state.note_failure(step, status)
    listeners = [status.node, *_enclosing(status), ROOT] if event == "retry" else [status.node]
    targets = audience.targets(event, listeners, status.time)
    if not targets:
        return
    is_item = bool(status.indexes)
    subject = f"{status.repairs}/{status.node}/{event}"
    if (is_item or event == "start") and not run_state.is_first(step, status.run_id, subject):
        return
    has_failed = event in ("failure", "retry")
    details = (status.error if has_failed else None, status.reason)
    news = News(
        event,
        status.time,
        status.workflow,
        status.run_id,
        status.task,
        detail="\n".join(filter(None, map(clipped, details))),
        culprit=run_state.task_culprit(step, status) if has_failed else None,
        speaks_for_items=is_item,
    )
    outbox.post(step, news, targets)


def _task_event(status: TaskStatus) -> str | None:
    if status.retry_at:
        return "retry"
    if status.state.is_failure:
        return "failure"
    if status.state is TaskState.SUCCESS:
        return "success"
    # An approval or a child run needs no runner, so it starts by waiting.
    has_begun_waiting = status.state is TaskState.WAITING and status.attempts > 0
    return "start" if status.state is TaskState.RUNNING or has_begun_waiting else None


def _enclosing(status: TaskStatus) -> list[str]:
    """The node ids of the maps and loops around a task: their labels without the indexes."""
    return [
        label.removesuffix(Address(ROOT, status.indexes[:depth]).label(""))
        for depth, label in enumerate(status.within)
    ]


def _on_alert(step: Step, audience: Audience, alert: Alert) -> None:
    event = _ALERT_EVENTS.get(alert.state)
    if not event or not (targets := audience.targets(event, [alert.node or ROOT], alert.time)):
        return
    is_item = alert.task != alert.node
    if is_item and not run_state.is_first(step, alert.run_id or "", f"{alert.node}/{event}"):
        return
    about = f"{', '.join(alert.triggers)}: " if event == "trigger_error" else ""
    detail = clipped(about + alert.reason)
    news = News(event, alert.time, alert.workflow, alert.run_id, alert.task, detail, None, is_item)
    outbox.post(step, news, targets)
