"""The trigger service's core: what is deployed, and where each event goes.

An asset update arrives with any key. It is forwarded by its asset, to drop repeats, and then by
each workflow that waits for it. If this topic partition owns the key, it is handled at once.
"""

from collections import defaultdict
from typing import Any, TypeAlias

import msgspec
from msgspec.structs import replace

from headrace_events.clock import Jump
from headrace_events.installation.catalog import Definition, Deployed, declarations
from headrace_events.messages import asset_updates
from headrace_events.messages.base import Message
from headrace_events.messages.cause import Cause
from headrace_events.messages.operations import AskTrigger, AskTriggerBlobs, ForgetOld, Request
from headrace_events.messages.public import AssetUpdate, RunStatus
from headrace_events.messages.replies import TopicLag
from headrace_events.messages.runs import CaughtUp, WaitAnswered
from headrace_events.messages.storage import Deployment
from headrace_events.messages.trigger_inbox import (
    AssetArrived,
    CatchUp,
    EventRetried,
    EventRouted,
    FilesSettled,
    FindPartner,
    SourceCaughtUp,
    SourceChecked,
    StartChild,
    StopChild,
    TableAdvanced,
    WebhookReceived,
)
from headrace_events.messages.work import Event
from headrace_events.processor.step import Core, Step, Table
from headrace_events.processor.stored_catalog import StoredCatalog
from headrace_events.topics import partition_of
from headrace_model.errors import BadValue
from headrace_model.run_keys import RunKeys
from headrace_model.states import TaskState
from headrace_model.triggers import (
    Asset,
    Continuous,
    Files,
    NewFiles,
    Polled,
    RunEnd,
    Source,
    Trigger,
)
from headrace_trigger.core import (
    backfills,
    blobs_in_use,
    catching_up,
    child_runs,
    continuous,
    cursors,
    deadlines,
    deployments,
    expiry,
    files,
    freshness,
    held_runs,
    intake,
    list_ends,
    operations,
    paused_events,
    schedules,
    source_health,
    webhooks,
)
from headrace_trigger.core.by_key import batch_log, batching, dropped_groups
from headrace_trigger.core.by_partition import earlier_updates, join_cleanup
from headrace_trigger.core.by_partition.join_runs import CarryOnJoins
from headrace_trigger.core.catching_up import FOR_BATCHES
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.user_topics import back_pressure, topics

TimerEvent: TypeAlias = (
    schedules.Tick
    | list_ends.CheckListEnd
    | deadlines.Deadline
    | freshness.CheckAge
    | continuous.Continue
    | operations.ReleaseHeld
    | blobs_in_use.ListBlobs
    | catching_up.PassOn
    | webhooks.ForgetDeliveries
    | batching.CloseBatches
    | dropped_groups.CarryOnDropping
    | topics.TimerEvent
    | CarryOnJoins
    | earlier_updates.SendEarlier
    | expiry.Expire
    | backfills.TimerEvent
)


class Triggers(Core):
    """Every topic partition knows all workflows, in order to route, and owns those keyed to it."""

    def __init__(self, step: Step, partition: int, partitions: int) -> None:
        self._partition = partition
        self._partitions = partitions
        self._serving_since = step.now
        self._catalog = StoredCatalog(step)
        self._index_subscribers()
        batch_log.restore(step)
        for workflow, _ in step.scan(paused_events.PAUSES):  # 0.1.0 did not tell it of a pause
            paused_events.tell_planner(step, workflow)
        for workflow in filter(self.owns, self.deployed):
            PendingEvents(step, self.deployed[workflow].definition).upgrade()

    @property
    def deployed(self) -> dict[str, Deployed]:
        return self._catalog.deployed

    def owns(self, key: str) -> bool:
        return partition_of(key, self._partitions) == self._partition

    def topic_lags(self, step: Step) -> list[TopicLag]:
        owned = (self.deployed[name] for name in sorted(self._topic_readers) if self.owns(name))
        return [lag for each in owned for lag in topics.lags(step, each.definition)]

    def ignores(self, topic: str, key: bytes | None) -> bool:
        return key in self._unfollowed and topic == RunStatus.topic.name

    def handle(self, step: Step, event: Any) -> None:
        match event:
            case AssetUpdate():
                assert step.origin
                partition, offset, appended_at, rewound_at = step.origin
                time = asset_updates.published_at(appended_at, step.now)
                update = self._normalised(asset_updates.checked(event))
                self._forward(
                    step, AssetArrived(update, time, partition.number, offset, rewound_at)
                )
            case AssetArrived():
                self._route_asset(step, event)
            case freshness.CheckAge(asset):
                freshness.check(step, asset, self._declared.get(asset), self.deployed)
            case RunStatus():
                self._on_run_status(step, event)
            case Deployment():
                self._on_deployment(step, event)
            case StartChild(workflow):
                child_runs.start_child(step, event, self._definition(workflow), self.deployed)
            case StopChild():
                child_runs.stop_child(step, event)
            case FindPartner(workflow):
                child_runs.find_partner(step, event, self._definition(workflow))
            case CatchUp(workflow):
                catching_up.on_question(step, self._definition(workflow), event, self._partitions)
            case catching_up.PassOn(CatchUp(workflow, name, until, ())) if name.startswith(
                FOR_BATCHES
            ):
                batching.on_read(step, workflow, name, until)
            case catching_up.PassOn(question):
                catching_up.pass_on(step, self._definition(question.workflow), question)
            case SourceCaughtUp(workflow, _, until):
                for name, asked_until in catching_up.take_answered(step, event).items():
                    if name.startswith(FOR_BATCHES):
                        batching.on_read(step, workflow, name, until)
                    else:
                        step.emit(CaughtUp(workflow, name, max(until, asked_until)))
            case AskTrigger(workflow=name, with_events=with_events):
                names = [name] if name else filter(self.owns, self.deployed)
                asked = filter(None, map(self._definition, names))
                states = [
                    operations.state_of(step, each, with_events=with_events) for each in asked
                ]
                step.reply(event, states)
            case AskTriggerBlobs():
                blobs_in_use.on_request(step, event)
            case blobs_in_use.ListBlobs():
                blobs_in_use.list_blobs(step, event)
            case ForgetOld():
                expiry.on_request(step, event)
            case expiry.Expire():
                expiry.expire(step, event, self.deployed, self.owns)
            case files.FilesListed():
                files.on_listed(step, event)
            case dropped_groups.CarryOnDropping(workflow):
                dropped_groups.carry_on(step, workflow)
            case webhooks.ForgetDeliveries():
                webhooks.forget(step, event)
            case earlier_updates.SendEarlier(workflow) if workflow in self.deployed:
                for routed in earlier_updates.next_to_send(step, event):
                    self._forward(step, routed)
            case CarryOnJoins(workflow) if workflow not in self.deployed:
                join_cleanup.forget_workflow(step, workflow)
            case _ if isinstance(event, backfills.Input):
                dependant = self._definition(backfills.workflow_of(event))
                backfills.handle(step, event, dependant, self._partitions)
            case _ if isinstance(event, topics.TopicEvent):
                topics.handle(step, self.deployed.get(event.workflow), event)
            case _ if definition := self._definition(event.workflow):
                before = len(step.messages)
                self._for_workflow(step, definition, event)
                if definition.name in self._topic_readers:  # such as a batch whose time is up
                    back_pressure.note_sent(step, definition.name, step.messages[before:])
            case Request() | EventRetried():
                raise BadValue(f"No workflow {event.workflow!r} is deployed.")

    def on_clock_jump(self, step: Step, jump: Jump) -> None:
        self._serving_since += jump.by
        for table in (cursors.CURSORS, files.ARRIVALS):  # for their `min_interval`
            _move_fired_at(step, table, jump)
        if jump.is_large:
            for name in filter(self.owns, self.deployed):
                definition = self.deployed[name].definition
                schedules.on_clock_jump(step, definition, jump)
                deadlines.on_clock_jump(step, definition, jump)
                list_ends.check(step, name, definition.trigger)

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        if isinstance(event, StartChild | FindPartner):
            waiter = event.parent if isinstance(event, StartChild) else event.waiter
            step.emit(WaitAnswered(waiter.workflow, waiter, TaskState.FAILED, reason))
        elif isinstance(event, held_runs.ReleaseRuns):
            backfills.give_up(step, event.workflow)

    def _for_workflow(self, step: Step, definition: Definition, event: Any) -> None:
        sources = {str(source): source for source in definition.trigger.sources}
        match event:
            case EventRouted(_, source, json) if source in sources:
                if (routed := msgspec.json.decode(json, type=Event)).context:
                    earlier_updates.take(step, definition, routed)
                else:
                    intake.offer(step, definition, source, [routed])
            case CarryOnJoins():
                join_cleanup.forget_removed(step, definition)
                PendingEvents(step, definition).carry_on()
            case EventRetried(_, source, json):
                intake.retry(step, definition, source, msgspec.json.decode(json, type=Event))
            case FilesSettled() if isinstance(watched := sources.get(event.source), Files):
                files.on_settled(step, definition, watched, event)
            case FilesSettled(source=name) if isinstance(
                new_files := sources.get(name.removesuffix(files.REMEMBER_ONLY)), NewFiles
            ):
                files.on_remember_only(step, definition.name, new_files, event)
            case TableAdvanced() if isinstance(polled := sources.get(event.source), Polled):
                cursors.on_advanced(step, definition, polled, event)
            case WebhookReceived() if event.source in sources:
                webhooks.on_received(step, definition, event)
            case SourceChecked() if event.source in sources:
                source_health.on_checked(step, event)
            case Request():
                operations.on_request(step, definition, event)
            case operations.ReleaseHeld():
                operations.release(step, definition)
            case batching.CloseBatches():
                batching.on_timer(step, definition, event, self._partitions)
            case schedules.Tick():
                schedules.on_tick(step, definition, event, self._serving_since)
            case list_ends.CheckListEnd(workflow):
                list_ends.check(step, workflow, definition.trigger)
            case deadlines.Deadline():
                deadlines.on_deadline(step, definition, event)
            case continuous.Continue(workflow):
                next_event = continuous.next_event(step, workflow)
                PendingEvents(step, definition).offer(str(Continuous()), [next_event])

    def _forward(self, step: Step, message: Message) -> None:
        if self.owns(message.record_key):
            self.handle(step, message)
        else:
            step.emit(message)

    def _normalised(self, update: AssetUpdate) -> AssetUpdate:
        declared = self._declared.get(update.asset)
        return asset_updates.normalised(update, declared.calendar if declared else None)

    def _route_asset(self, step: Step, arrival: AssetArrived) -> None:
        update, partition, offset = arrival.update, arrival.source_partition, arrival.source_offset
        if (key := asset_updates.repeat_key(update)) and expiry.is_repeat(step, key):
            return
        if (declared := self._declared.get(update.asset)) and declared.max_age:
            freshness.on_update(step, declared)
        event = asset_updates.event_of(update, partition, offset, arrival.time, arrival.rewound_at)
        if not (update.run_id and update.cause):  # of other producers, only `emit` is believed
            sent = update.cause.logical_time if update.cause else step.now
            event = replace(event, cause=None, received_at=min(sent, step.now))
        event = replace(event, routed_at=step.now)
        last = earlier_updates.remember(step, event)
        for workflow, source in self._subscribers.get((Asset, update.asset), ()):
            deployed = self.deployed[workflow]
            trigger = deployed.definition.trigger
            if deployed.since[str(source)].admits(partition, offset, arrival.rewound_at):
                is_compared = trigger.cancel_on
                placed = replace(event, position=(partition, offset)) if is_compared else event
                self._route(step, workflow, source, placed)
            elif last and trigger.calendar_of(update.asset):
                self._forward(step, EventRouted(workflow, str(source), last.event))

    def _on_run_status(self, step: Step, status: RunStatus) -> None:
        if definition := self._definition(status.workflow):
            deadlines.note_status(step, definition, status)
        if not status.state.ended:
            return
        continuous.on_run_end(step, status)
        if not status.triggers_others:
            return
        data = {"run_id": status.run_id, "state": status.state, "logical_time": status.logical_time}
        event = Event(
            status.id, "run", status.workflow, data, status.time, status.partition, status.run_id
        )
        zone = status.timezone or (definition.trigger.own_timezone if definition else None)
        dated_by = (*status.dated_by, status.workflow)
        cause = Cause(status.logical_time, zone, status.period, status.backfill, dated_by)
        event = replace(event, cause=cause, routed_at=step.now)
        keys = RunKeys(self._trigger_of, if_unknown=False)
        for workflow, source in self._subscribers.get((RunEnd, status.workflow), ()):
            since = self.deployed[workflow].since[str(source)].time
            is_new = status.time > since or since > step.now  # the clock may have gone back
            if isinstance(source, RunEnd) and status.state in source.states and is_new:
                trigger = self.deployed[workflow].definition.trigger
                has_key = status.key and keys.are_taken_from(source, trigger)
                routed = replace(event, key=status.key) if has_key else event
                self._route(step, workflow, source, routed)

    def _trigger_of(self, workflow: str) -> Trigger | None:
        return self.deployed[workflow].definition.trigger if workflow in self.deployed else None

    def _route(self, step: Step, workflow: str, source: Source, event: Event) -> None:
        self._forward(step, EventRouted(workflow, str(source), msgspec.json.encode(event).decode()))

    def _on_deployment(self, step: Step, deployment: Deployment) -> None:
        for name, after in self._catalog.apply(step, deployment).items():
            before = self._definition(name)
            for definition in filter(None, (before, after.definition if after else None)):
                for declared in definition.trigger.declarations:
                    if self.owns(declared.name):
                        freshness.on_deploy(step, declared)
            if after:
                old, new = before.trigger if before else Trigger(), after.definition.trigger
                for asset in filter(self.owns, sorted(earlier_updates.newly_needed(old, new))):
                    earlier_updates.send_later(step, earlier_updates.SendEarlier(name, asset))
            if self.owns(name):
                deployments.apply_changes(
                    step, deployment, before, after.definition if after else None
                )
                held_runs.release_soon(step, name)
        step.then(self._index_subscribers)

    def _index_subscribers(self) -> None:
        subscribers: dict[tuple[type, str], list[tuple[str, Source]]] = defaultdict(list)
        for name, each in self.deployed.items():
            for source in each.definition.trigger.sources:
                if isinstance(source, Asset | RunEnd):
                    subject = source.name if isinstance(source, Asset) else source.workflow
                    subscribers[type(source), subject].append((name, source))
        self._subscribers = dict(subscribers)
        # The workflows whose runs' statuses change nothing here.
        self._unfollowed = {
            name.encode()
            for name, each in self.deployed.items()
            if (RunEnd, name) not in subscribers and each.definition.trigger.deadline is None
            if Continuous() not in each.definition.trigger.sources
        }
        self._declared = declarations(self.deployed.values())
        self._topic_readers = {
            name for name, each in self.deployed.items() if each.definition.trigger.topics
        }

    def _definition(self, workflow: str) -> Definition | None:
        return self.deployed[workflow].definition if workflow in self.deployed else None


def _move_fired_at(step: Step, table: Table[Any], jump: Jump) -> None:
    for key, row in list(step.scan(table)):
        if row.fired_at:
            step.put(table, key, replace(row, fired_at=row.fired_at + jump.by))
