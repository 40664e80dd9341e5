"""The trigger service's core: what is deployed, and where each event goes.

An asset update is keyed three ways in turn: as its producer liked, then by asset to drop
repeats, then by each workflow that waits for it. A hop to this same partition is just a call.
"""

from collections import defaultdict
from typing import Any, TypeAlias

import msgspec

from headrace_events import asset_updates, catalog
from headrace_events.catalog import Definition, Deployed, Project
from headrace_events.messages.base import Message
from headrace_events.messages.public import AssetUpdate, RunStatus
from headrace_events.messages.routing import (
    AssetArrived,
    EventRouted,
    FilesSettled,
    FindPartner,
    SourceChecked,
    StartChild,
    StopChild,
    TableAdvanced,
)
from headrace_events.messages.runs import WaitAnswered, WorkflowRemoved
from headrace_events.messages.storage import Deployment
from headrace_events.processor.step import Core, Step, Table
from headrace_events.topics import partition_of
from headrace_events.work import Event
from headrace_model import triggers
from headrace_model.names import derive_id
from headrace_model.states import TaskState
from headrace_model.triggers import Asset, Continuous, Cron, Every, Files, RunEnd, Source, Trigger
from headrace_trigger.core import clocks, continuous, deadlines, files, health, relays, tables
from headrace_trigger.core.joining import Joiner

TimerEvent: TypeAlias = clocks.Tick | deadlines.Deadline | continuous.Continue

DEPLOYED = Table("workflow", Deployed)
PROJECTS = Table("project", Project)
SEEN_IDS = Table("seen", bool)


class Triggers(Core):
    """Every partition knows all workflows, in order to route, and owns those keyed to it."""

    def __init__(self, step: Step, partition: int, partitions: int) -> None:
        self._partition = partition
        self._partitions = partitions
        self._serving_since = step.now
        self._adopt(dict(step.scan(DEPLOYED)))

    def owns(self, key: str) -> bool:
        return partition_of(key, self._partitions) == self._partition

    def handle(self, step: Step, event: Any) -> None:
        match event:
            case AssetUpdate():
                assert step.origin
                where = step.origin.partition.number, step.origin.offset
                self._forward(step, AssetArrived(asset_updates.checked(event), step.now, *where))
            case AssetArrived():
                self._route_asset(step, event)
            case RunStatus():
                self._on_run_status(step, event)
            case Deployment():
                self._on_deployment(step, event)
            case StartChild(workflow):
                relays.start_child(step, event, self._definition(workflow), self.deployed)
            case StopChild():
                relays.stop_child(step, event)
            case FindPartner(workflow):
                relays.find_partner(step, event, self._definition(workflow))
            case _ if definition := self._definition(event.workflow):
                self._for_workflow(step, definition, event)

    def give_up(self, step: Step, event: Any, reason: str) -> None:
        if isinstance(event, StartChild | FindPartner):
            waiter = event.parent if isinstance(event, StartChild) else event.waiter
            step.emit(WaitAnswered(waiter.workflow, waiter, TaskState.FAILED, reason))

    def _for_workflow(self, step: Step, definition: Definition, event: Any) -> None:
        sources = {str(source): source for source in definition.trigger.sources}
        match event:
            case EventRouted(_, source, json) if source in sources:
                Joiner(step, definition).offer(source, [msgspec.json.decode(json, type=Event)])
            case FilesSettled() if isinstance(watched := sources.get(event.source), Files):
                files.on_settled(step, definition, watched, event)
            case TableAdvanced() if isinstance(table := sources.get(event.source), triggers.Table):
                tables.on_advanced(step, definition, table, event)
            case SourceChecked() if event.source in sources:
                health.on_checked(step, event)
            case clocks.Tick():
                clocks.on_tick(step, definition, event, self._serving_since)
            case deadlines.Deadline():
                deadlines.on_deadline(step, definition, event)
            case continuous.Continue(workflow):
                next_event = continuous.next_event(step, workflow)
                Joiner(step, definition).offer(str(Continuous()), [next_event])

    def _forward(self, step: Step, message: Message) -> None:
        if self.owns(message.key):
            self.handle(step, message)
        else:
            step.emit(message)

    def _route_asset(self, step: Step, arrival: AssetArrived) -> None:
        update, partition, offset = arrival.update, arrival.source_partition, arrival.source_offset
        if update.id is not None:
            key = msgspec.json.encode((update.asset, update.id)).decode()
            if step.get(SEEN_IDS, key):
                return
            step.put(SEEN_IDS, key, True)
        id = update.id or derive_id(update.asset, partition, offset)
        data = msgspec.Raw(update.data or "{}")
        event = Event(id, "asset", update.asset, data, arrival.time, update.partition)
        for workflow, source in self._listeners.get((Asset, update.asset), ()):
            if offset >= self.deployed[workflow].since[str(source)].asset_offsets[partition]:
                self._route(step, workflow, source, event)

    def _on_run_status(self, step: Step, status: RunStatus) -> None:
        if definition := self._definition(status.workflow):
            deadlines.note_status(step, definition, status)
        if not status.state.ended:
            return
        continuous.on_run_end(step, status)
        data = {"run_id": status.run_id, "state": status.state, "logical_time": status.logical_time}
        event = Event(status.id, "run", status.workflow, data, status.time, status.partition)
        for workflow, source in self._listeners.get((RunEnd, status.workflow), ()):
            since = self.deployed[workflow].since[str(source)].time
            if isinstance(source, RunEnd) and status.state in source.states and status.time > since:
                self._route(step, workflow, source, event)

    def _route(self, step: Step, workflow: str, source: Source, event: Event) -> None:
        self._forward(step, EventRouted(workflow, str(source), msgspec.json.encode(event).decode()))

    def _on_deployment(self, step: Step, deployment: Deployment) -> None:
        definitions = catalog.decode_definitions(step.unpack(deployment.definitions))
        project = step.get(PROJECTS, deployment.project)
        if catalog.refusal(deployment, definitions, project, self.deployed):
            return
        step.put(PROJECTS, deployment.project, Project(deployment.source))
        deployed = dict(self.deployed)
        for name, after in catalog.changes(deployment, definitions, self.deployed).items():
            if after:
                deployed[name] = after
                step.put(DEPLOYED, name, after)
            else:
                del deployed[name]
                step.delete(DEPLOYED, name)
            if self.owns(name):
                before = self._definition(name)
                _rearm(step, deployment, before, after.definition if after else None)
        step.then(lambda: self._adopt(deployed))

    def _adopt(self, deployed: dict[str, Deployed]) -> None:
        self.deployed = deployed
        listeners: dict[tuple[type, str], list[tuple[str, Source]]] = defaultdict(list)
        for name, each in deployed.items():
            for source in each.definition.trigger.sources:
                if isinstance(source, Asset | RunEnd):
                    subject = source.name if isinstance(source, Asset) else source.workflow
                    listeners[type(source), subject].append((name, source))
        self._listeners = dict(listeners)

    def _definition(self, workflow: str) -> Definition | None:
        return self.deployed[workflow].definition if workflow in self.deployed else None


def _rearm(
    step: Step, deployment: Deployment, before: Definition | None, after: Definition | None
) -> None:
    """Change only what differs, so that a deploy of new code leaves every timer as it was."""
    if after is None:
        assert before
        after = msgspec.structs.replace(before, trigger=Trigger())
        step.emit(WorkflowRemoved(after.name))
    name, old, new = after.name, before.trigger if before else Trigger(), after.trigger
    bounds_moved = (old.start, old.end, old.catchup) != (new.start, new.end, new.catchup)
    for source in (source for source in old.sources if source not in new.sources):
        if isinstance(source, Cron | Every):
            clocks.disarm(step, name, source)
        elif isinstance(source, Continuous):
            continuous.disarm(step, name)
        elif str(source) not in map(str, new.sources):
            health.on_checked(step, SourceChecked(name, str(source)))
            tables.forget(step, name, str(source))
    for source in new.sources:
        if isinstance(source, Cron | Every) and (source not in old.sources or bounds_moved):
            clocks.arm(step, after, source, deployment.time)
        elif isinstance(source, Continuous) and source not in old.sources:
            continuous.arm(step, name)
    if old.deadline != new.deadline:
        deadlines.arm(step, after, deployment.time)
    if old.on and old.on != new.on:
        Joiner(step, after).adopt_formula()
