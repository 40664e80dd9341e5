"""The notifier's core: which status events are reported, and to whom."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.clock import Jump
from headrace_events.installation.catalog import Deployed
from headrace_events.messages.notifier_inbox import AskNotifier, NoticeTried, Undelivered
from headrace_events.messages.public import (
    CLOCK_JUMPED,
    PARTITION_STOPPED,
    Alert,
    RunStatus,
    TaskStatus,
)
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import Core, Step
from headrace_events.processor.stored_catalog import StoredCatalog
from headrace_model.address import ROOT, Address
from headrace_model.states import RunState, TaskState
from headrace_model.triggers import Asset
from headrace_notifier.core import installation_alerts, outbox, run_tracking
from headrace_notifier.core.lineage import backlog
from headrace_notifier.core.lineage.declared import Options
from headrace_notifier.core.lineage.reporter import LineageTimer, Reporter
from headrace_notifier.core.notification import FailedAttempt, Notification, truncated
from headrace_notifier.core.subscribers import SUBSCRIBERS, Subscribers, on_clock_jump, redeploy

_RUN_EVENTS = {
    RunState.RUNNING: "start",
    RunState.SUCCESS: "success",
    RunState.FAILED: "failure",
    RunState.CANCELLED: "cancelled",
    RunState.SKIPPED: "skipped",
}
_ALERT_EVENTS = {
    "slow": "warn_after",
    "late": "late",
    "trigger_error": "trigger_error",
    "records_lost": "trigger_error",
}


class RunEnded(Struct, frozen=True, tag="WrapUp"):
    """A run has ended, and all its tasks' statuses have been read."""

    status: RunStatus


TimerEvent: TypeAlias = RunEnded | outbox.OutboxEntry | LineageTimer


class Notifier(Core):
    def __init__(self, step: Step, lineage: Options | None = None) -> None:
        self._catalog = StoredCatalog(step)
        self._lineage = Reporter(self._catalog, lineage) if lineage else None
        backlog.switch(step, is_on=lineage is not None)
        # The workflows that have subscribers, and some that had them.
        self._subscribed = {name.encode() for name, _ in step.scan(SUBSCRIBERS)}
        # A tracked run is forgotten at its end, even if its workflow has no subscribers by then.
        self._only_if_subscribed = {TaskStatus.topic.name}
        if not run_tracking.is_any_tracked(step):
            self._only_if_subscribed.add(RunStatus.topic.name)

    def ignores(self, topic: str, key: bytes | None) -> bool:
        if self._lineage:
            return False
        return topic in self._only_if_subscribed and key not in self._subscribed

    def on_clock_jump(self, step: Step, jump: Jump) -> None:
        on_clock_jump(step, jump)

    def handle(self, step: Step, event: Any) -> None:
        self._handle_for_alerts(step, event)
        if self._lineage:
            self._lineage.handle(step, event)

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        """What failed may be its lineage, which must not cost an alert."""
        if self._lineage and isinstance(event, RunStatus | TaskStatus):
            self._handle_for_alerts(step, event)

    def _handle_for_alerts(self, step: Step, event: Any) -> None:
        match event:
            case TaskStatus() if subscribers := _subscribers(step, event):
                _on_task_status(step, subscribers, event)
            case Alert(state=state) if state in (PARTITION_STOPPED, CLOCK_JUMPED):
                targets = installation_alerts.targets(self._catalog.deployed.values())
                outbox.enqueue(step, installation_alerts.notification(event), targets)
            case Alert(state="stale" | "fresh"):
                _on_freshness(step, event, self._catalog.deployed)
            case Alert() if subscribers := _subscribers(step, event):
                _on_alert(step, subscribers, event)
            case RunStatus():
                _on_run_status(step, event)
            case RunEnded(status):
                if status.state is RunState.FAILED:
                    _notify_of_run(step, status, run_tracking.failed_attempt_of_run(step, status))
                run_tracking.forget(step, status)
            case NoticeTried():
                outbox.on_tried(step, event)
            case outbox.OutboxEntry():
                outbox.make_due(step, event)
            case Deployment():
                for name, after in self._catalog.apply(step, event).items():
                    redeploy(step, name, after.definition.notify if after else {}, event.time)
                    if step.get(SUBSCRIBERS, name):
                        self._subscribed.add(name.encode())
                    if self._lineage:
                        self._lineage.versions.keep_current(step, name, event.time)
            case AskNotifier():
                step.reply(event, _undelivered(step))


def _undelivered(step: Step) -> int | Undelivered:
    alerts, lineage = outbox.undelivered(step), backlog.state(step)
    why = lineage.error if lineage.is_on else "The notifier has no openlineage_url."
    return Undelivered(alerts, lineage.waiting, why) if lineage.waiting and why else alerts


def _subscribers(step: Step, event: RunStatus | TaskStatus | Alert) -> Subscribers | None:
    subscribers = step.get(SUBSCRIBERS, event.workflow)
    return subscribers if subscribers and subscribers.earliest <= event.time else None


def _on_run_status(step: Step, status: RunStatus) -> None:
    if status.state is not RunState.FAILED:
        _notify_of_run(step, status)
    # A run is tracked with no subscribers if `notify` was removed while it ran.
    if status.state.ended and (_subscribers(step, status) or run_tracking.is_tracked(step, status)):
        # Topics are not ordered against each other, but a timer waits until all are read.
        brief = replace(status, params="{}", events=None, reason=truncated(status.reason))
        step.set_timer(f"end/{status.id}", step.now, RunEnded(brief))


def _notify_of_run(step: Step, run: RunStatus, failed: FailedAttempt | None = None) -> None:
    if (event := _RUN_EVENTS.get(run.state)) and (subscribers := _subscribers(step, run)):
        detail = truncated(run.reason)
        notification = Notification(
            event, run.time, run.workflow, run.run_id, None, detail, failed, key=run.key
        )
        outbox.enqueue(step, notification, subscribers.targets(event, [ROOT], run.time))


def _on_task_status(step: Step, subscribers: Subscribers, status: TaskStatus) -> None:
    event = _task_event(status)
    if event is None:
        return
    if event == "failure" and event in subscribers.since:
        run_tracking.record_failure(step, status)
    nodes = [status.node, *_enclosing(status), ROOT] if event == "retry" else [status.node]
    targets = subscribers.targets(event, nodes, status.time)
    if not targets:
        return
    is_item = bool(status.indexes)
    subject = f"{status.repairs}/{status.node}/{event}"
    if (is_item or event == "start") and not run_tracking.is_first(step, status.run_id, subject):
        return
    has_failed = event in ("failure", "retry")
    details = (status.error if has_failed else None, status.reason)
    notification = Notification(
        event,
        status.time,
        status.workflow,
        status.run_id,
        status.task,
        detail="\n".join(filter(None, map(truncated, details))),
        failed_attempt=run_tracking.failed_attempt_of_task(step, status) if has_failed else None,
        is_for_all_items=is_item,
    )
    outbox.enqueue(step, notification, targets)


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


def _on_freshness(step: Step, alert: Alert, deployed: Mapping[str, Deployed]) -> None:
    """Whoever subscribes on any workflow that names the asset is told, once."""
    targets: dict[str, None] = {}
    for name, each in deployed.items():
        named = {str(Asset(it.name)) for it in each.definition.trigger.declarations}
        is_concerned = name == alert.workflow or not named.isdisjoint(alert.triggers)
        if is_concerned and (subscribers := step.get(SUBSCRIBERS, name)):
            targets |= dict.fromkeys(subscribers.targets(alert.state, [ROOT], alert.time))
    notification = Notification(alert.state, alert.time, alert.workflow, detail=alert.reason)
    outbox.enqueue(step, notification, list(targets))


def _on_alert(step: Step, subscribers: Subscribers, alert: Alert) -> None:
    event = _ALERT_EVENTS.get(alert.state)
    if not event or not (targets := subscribers.targets(event, [alert.node or ROOT], alert.time)):
        return
    is_item = alert.task != alert.node
    if is_item and not run_tracking.is_first(step, alert.run_id or "", f"{alert.node}/{event}"):
        return
    about = f"{', '.join(alert.triggers)}: " if event == "trigger_error" else ""
    detail = truncated(about + alert.reason)
    notification = Notification(
        event, alert.time, alert.workflow, alert.run_id, alert.task, detail, None, is_item
    )
    outbox.enqueue(step, notification, targets)
