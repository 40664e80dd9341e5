"""Reads and changes one run during one step. Nearly every function of the core takes one."""

from collections import deque
from collections.abc import Hashable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import AssetUpdate, TaskStatus
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step
from headrace_model.address import ROOT, Address
from headrace_model.bounded_cache import BoundedCache
from headrace_model.graph import Graph, NodeInfo
from headrace_model.limits import MIB
from headrace_model.spec import Body, Map, Node, decode_spec
from headrace_model.states import TaskState
from headrace_planner.core.outlets import updates_of_run
from headrace_planner.core.state import (
    FRAMES,
    INSTANCES,
    MAP_WINDOW,
    RUNS,
    Frame,
    Instance,
    Run,
    key_of,
)
from headrace_planner.core.work_items import (
    AdmitNext,
    ExpandMap,
    GiveUp,
    Propagate,
    WarnSlow,
    WorkItem,
)

RUN = Address(ROOT)

_STEP_BUDGET = 500  # writes and messages, with one more for each _BYTES_PER_UNIT of data
_BYTES_PER_UNIT = 4096
_UNTOUCHED = Instance()
_MOST_EMITTED_NAMES = 100  # in a status, which must stay small
_NOTHING = Payload()
_NOT_BEGUN = (TaskState.PENDING, TaskState.QUEUED)


class Caches:
    """What is costly to derive from state, and harmless to forget. It outlives the step."""

    def __init__(self) -> None:
        self.graphs = BoundedCache[str, Graph](250_000)  # by release, weighed in nodes
        self.map_items = BoundedCache[str, list[list[bytes]]](128 * MIB)  # of running maps
        self.result_parts = BoundedCache[str, bytes](32 * MIB)  # that every item of a map reads
        # JSON that is sent to every item of a map, with its digest, by what it is made from.
        self.shared = BoundedCache[Hashable, tuple[bytes, str]](32 * MIB)


def graph_of(step: Step, caches: Caches, release: Release) -> Graph:
    return caches.graphs.get_or_make(
        release.version,
        lambda: Graph(decode_spec(step.unpack(release.spec))),
        weigh=lambda graph: len(graph.nodes) + 20,
    )


def params_still_declared(request: RunRequest, graph: Graph) -> dict[str, Any]:
    """For a run that moves to other code, which may no longer have some of its parameters."""
    declared = {parameter.name for parameter in graph.workflow.params}
    return {k: v for k, v in msgspec.json.decode(request.params).items() if k in declared}


class RunContext:
    def __init__(self, step: Step, caches: Caches, run: Run) -> None:
        self.step = step
        self.caches = caches
        self.run = run
        self.run_id = run.request.run_id
        self.workflow = run.request.workflow
        self.pending_work: deque[WorkItem] = deque()
        self.bytes_carried = 0
        # Cached, because a step asks for each many times.
        self._keys: dict[Address, str] = {}
        self._instances: dict[Address, Instance] = {}

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.step, self.caches, self.run.request.release)

    @property
    def is_step_full(self) -> bool:
        entries = len(self.step.writes) + len(self.step.messages)
        return entries + self.bytes_carried // _BYTES_PER_UNIT >= _STEP_BUDGET

    @property
    def stopping_as(self) -> TaskState | None:
        return self.run.outcome.stops_tasks_as if self.run.outcome else None

    @property
    def triggers_others(self) -> bool:
        request = self.run.request
        return request.outlets and (request.backfill is None or request.backfill.outlets)

    def events(self) -> list[Event]:
        return msgspec.json.decode(self.step.unpack(self.run.request.events), type=list[Event])

    def node_info(self, address: Address) -> NodeInfo:
        return self.graph.nodes[address.node]

    def node(self, address: Address) -> Node:
        return self.graph.nodes[address.node].node

    def body(self, address: Address) -> Body:
        """The node's body, or what its Airflow task has asked to wait on."""
        return self.instance(address).own_wait or self.node(address).body

    def key(self, address: Address) -> str:
        if (key := self._keys.get(address)) is None:
            key = self._keys[address] = key_of(self.run_id, address)
        return key

    def update_run(self, **changes: Any) -> None:
        self.run = replace(self.run, **changes)
        self.step.put(RUNS, self.run_id, self.run)

    def instance(self, address: Address) -> Instance:
        """The instance in the run's current generation: after a repair it is pending again."""
        if (stored := self._instances.get(address)) is None:
            stored = self.step.get(INSTANCES, self.key(address)) or _UNTOUCHED
            self._instances[address] = stored
        if stored.generation == self.run.generation:
            return stored
        return Instance(
            generation=self.run.generation,
            dispatches=stored.dispatches,
            attempts=stored.attempts,
            attempts_before=stored.attempts,
            notes=stored.notes,
            earlier=stored if stored.state.ended else stored.earlier,
        )

    def put_instance(self, address: Address, instance: Instance) -> Instance:
        self.step.put(INSTANCES, self.key(address), instance)
        self._instances[address] = instance
        return instance

    def update(self, address: Address, **changes: Any) -> Instance:
        return self.put_instance(address, replace(self.instance(address), **changes))

    def frame(self, address: Address) -> Frame:
        return self.step.require(FRAMES, self.key(address))

    def put_frame(self, address: Address, frame: Frame) -> None:
        self.step.put(FRAMES, self.key(address), frame)

    def enqueue(self, kind: type[WorkItem], address: Address, cursor: int = 0) -> None:
        self.pending_work.append(kind(self.run_id, address, cursor))

    def set_timer(self, due: datetime, kind: type[WorkItem], address: Address) -> None:
        work = kind(self.run_id, address)
        self.step.set_timer(_timer_name(work), due, work)

    def cancel_timer(self, kind: type[WorkItem], address: Address) -> None:
        self.step.cancel_timer(_timer_name(kind(self.run_id, address)))

    def set_state(
        self,
        address: Address,
        state: TaskState,
        reason: str | None = None,
        time: datetime | None = None,
        retry_at: datetime | None = None,
        id_suffix: str = "",
        shown: Payload | None = None,
        emitted: tuple[str, ...] = (),
        **changes: Any,
    ) -> None:
        """Change an instance's state, and publish its status, with `shown` as its values."""
        before, graph = self.instance(address), self.graph
        instance = self.put_instance(address, replace(before, state=state, earlier=None, **changes))
        resumes = instance.progress_to_resume or (instance.progress and instance.progress.reusable)
        result, values = instance.result or _NOTHING, shown or instance.values or _NOTHING
        self.bytes_carried += len(result.json or "") + len(values.json or "")
        self.bytes_carried += sum(map(len, emitted))
        if address.indexes and state is not TaskState.QUEUED and before.state in _NOT_BEGUN:
            self._move_window(address)
        self.step.emit(
            TaskStatus(
                id=f"{self.key(address)}/{instance.generation}/{instance.dispatches}/{state}{id_suffix}",
                time=time or self.step.now,
                workflow=self.workflow,
                run_id=self.run_id,
                task=graph.label(address),
                state=state,
                attempts=instance.attempts,
                node=address.node,
                indexes=address.indexes,
                version=self.run.request.release.version,
                repairs=instance.generation,
                within=graph.labels_around(address),
                starts_over=bool(before.earlier and before.earlier.progress) and not resumes,
                retry_at=retry_at,
                result=result.json,
                result_blob=result.blob,
                values=values.json,
                values_blob=values.blob,
                error=instance.error,
                reason=reason,
                emitted=emitted,
            )
        )

    def _move_window(self, address: Address) -> None:
        """The item that this instance is in has begun, so its map may open more."""
        if (info := self.node_info(address)).is_callback:
            return
        owner, begun = Address(info.owner, address.indexes[:-1]), address.indexes[-1] + 1
        progress = self.instance(owner).progress
        if not progress or begun <= progress.begun or progress.started == progress.size:
            return
        if progress.size > MAP_WINDOW and isinstance(self.node(owner).body, Map):
            self.update(owner, progress=replace(progress, begun=begun))
            self.enqueue(ExpandMap, owner)

    def end(
        self,
        address: Address,
        state: TaskState,
        reason: str | None = None,
        time: datetime | None = None,
        emits: tuple[AssetUpdate, ...] | None = (),
        **changes: Any,
    ) -> None:
        """End an instance. A success updates its assets too, unless `emits` is None."""
        emitted = tuple(dict.fromkeys(each.asset for each in emits or ()))[:_MOST_EMITTED_NAMES]
        changes["join_state"] = _UNTOUCHED.join_state
        self.set_state(address, state, reason, time, emitted=emitted, **changes)
        policy = self.node(address).policy
        if policy.give_up_after:
            self.cancel_timer(GiveUp, address)
        if policy.warn_after:
            self.cancel_timer(WarnSlow, address)
        if emits is not None and (emits or policy.outlets) and state is TaskState.SUCCESS:
            self._update_assets(emits, policy.outlets)
        self.enqueue(Propagate, address)

    def _update_assets(self, emits: Sequence[AssetUpdate], outlets: Sequence[str]) -> None:
        if self.triggers_others:
            emitted = {update.asset for update in emits}
            updates = (*emits, *(AssetUpdate(name) for name in outlets if name not in emitted))
            for update in updates_of_run(self.run.request, self.graph.workflow, updates):
                self.step.emit(update)


def _timer_name(work: WorkItem) -> str:
    return f"{key_of(work.run_id, work.address)}/{work.__struct_config__.tag}/{work.cursor}"


def do_soon(step: Step, work: WorkItem) -> None:
    """Leave it to a later step."""
    step.set_timer(_timer_name(work), SOON, work)


def admit_soon(step: Step, run_queue: str) -> None:
    step.set_timer(f"admit/{run_queue}", SOON, AdmitNext(run_queue))
