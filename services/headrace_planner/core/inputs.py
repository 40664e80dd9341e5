"""Gathers what an instance reads: for a runner as Work, or to evaluate a binding here."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace_events.messages.payloads import NULL, Payload
from headrace_events.messages.work import RunFacts, Standing, Upstream, Work
from headrace_model.address import ROOT, Address
from headrace_model.bindings import Binding, Dict, Item, List, Literal, Output, Template, evaluate
from headrace_model.errors import BadValue
from headrace_model.graph import Place, reads_of
from headrace_model.limits import KIB
from headrace_model.spec import Loop, Task
from headrace_model.states import TaskState
from headrace_model.values import to_json
from headrace_planner.core.run_context import Turn
from headrace_planner.core.text_bindings import Filler

# What every item of a map needs goes by reference from this size on, instead of once for each.
_SHARED_BYTES = 4 * KIB


def work_for(turn: Turn, address: Address, error: str | None = None) -> Payload:
    """Raises BadValue if a text cannot be filled in."""
    place = turn.place(address)

    def share(payload: Payload | None) -> Payload | None:
        return pack(payload.json.encode()) if payload and payload.json else payload

    def pack(json: bytes) -> Payload:
        return turn.step.pack(json, _SHARED_BYTES) if place.depth else turn.step.pack(json)

    body, reads = place.node.body, place.reads
    assert isinstance(body, Task)
    if place.has_texts:
        filler = Evaluator(turn, address).filler
        inputs = {name: filler.filled(each) for name, each in body.inputs.items()}
        body, reads = replace(body, inputs=inputs), reads_of(*inputs.values())
    if place.depth and any(_is_shared_part(turn, place, read) for read in reads):
        inputs = {name: _narrowed(turn, address, each) for name, each in body.inputs.items()}
        body, reads = replace(body, inputs=inputs), reads_of(*inputs.values())
    upstream = {}
    for node, wants_result, wants_values in _wanted(reads):
        whole = _upstream(turn, address, node)
        result = share(whole.result) if wants_result else None
        values = share(whole.values) if wants_values else None
        upstream[node] = Upstream(whole.state, result, values, whole.error)
    work = Work(
        task=pack(msgspec.json.encode(body)),
        facts=pack(msgspec.json.encode(_facts(turn))),
        upstream=upstream,
        items={
            read.node: _items(turn, address, read.node) for read in reads if isinstance(read, Item)
        },
        previous=_previous_pass(turn, address),
        error=error,
        standing=_standing(turn, address) if body.converses or body.remembers else None,
        preload=body.preload,
    )
    payload = turn.step.pack(msgspec.json.encode(work))
    turn.bytes_carried += payload.size
    return payload


def _standing(turn: Turn, address: Address) -> Standing:
    instance, run, policy = turn.instance(address), turn.run, turn.place(address).node.policy
    return Standing(
        last_attempt=instance.attempts_before + policy.retries.count + 1,
        repairs=run.generation,
        run_started_at=run.started_at,
        is_backfill=run.request.backfill is not None,
        notes=instance.notes,
        child=instance.child_ended,
        timeout=policy.timeout.total_seconds() if policy.timeout else None,
    )


def _is_shared_part(turn: Turn, reader: Place, read: Binding) -> bool:
    if not isinstance(read, Output) or not (read.path or read.key):
        return False
    return turn.graph.places[read.node].depth < reader.depth


def _narrowed(turn: Turn, address: Address, binding: Binding) -> Binding:
    """With the parts of outer results picked out once, or each item would load them whole."""
    match binding:
        case List(items):
            return List(tuple(_narrowed(turn, address, item) for item in items))
        case Dict(entries):
            return Dict({key: _narrowed(turn, address, each) for key, each in entries.items()})
        case Template(names=names):
            return replace(
                binding, names={k: _narrowed(turn, address, v) for k, v in names.items()}
            )
        case Output(node) if _is_shared_part(turn, turn.place(address), binding):
            source = turn.key(turn.graph.seen_from(address, node))
            with suppress(BadValue):  # the task meets it too, and fails with it
                json = turn.memo.parts.get(
                    f"{source}/{turn.run.generation}/{binding}",
                    lambda: msgspec.json.encode(Evaluator(turn, address).value(binding)),
                )
                return Literal(msgspec.Raw(json))
    return binding


def _wanted(reads: Iterable[Output | Item]) -> list[tuple[str, bool, bool]]:
    keys: dict[str, set[bool]] = {}
    for read in reads:
        if isinstance(read, Output):
            keys.setdefault(read.node, set()).add(read.key is None)
    return [(node, True in kinds, False in kinds) for node, kinds in keys.items()]


def _facts(turn: Turn) -> RunFacts:
    request, workflow = turn.run.request, turn.graph.workflow
    return RunFacts(
        params=request.params,
        param_types={parameter.name: parameter.type for parameter in workflow.params},
        logical_time=request.logical_time,
        partition=request.partition,
        timezone=workflow.trigger.timezone,
        clocks=workflow.trigger.clocks,
        events=request.events,
    )


def _upstream(turn: Turn, reader: Address, node: str) -> Upstream:
    instance = turn.instance(turn.graph.seen_from(reader, node))
    # A success that has an error has a result that was too large to keep whole.
    error = instance.error if instance.state is TaskState.SUCCESS else None
    return Upstream(instance.state, instance.result, instance.values, error)


def _items(turn: Turn, reader: Address, map_node: str) -> tuple[Payload, ...]:
    depth = turn.graph.places[map_node].depth + 1
    return turn.frame(Address(map_node, reader.indexes[:depth])).items


def _previous_pass(turn: Turn, address: Address) -> Payload | None:
    for place in turn.graph.enclosing(address.node):
        if place.owner != ROOT and isinstance(turn.graph.places[place.owner].node.body, Loop):
            *outer, index = address.indexes[: place.depth]
            return turn.frame(Address(place.owner, (*outer, index - 1))).result if index else None
    return None


class Evaluator:
    """The few values that the planner itself must put together: lists to map over, the results
    of groups, and the parameters of child runs. Raises BadValue."""

    def __init__(self, turn: Turn, reader: Address) -> None:
        self._turn = turn
        self._reader = reader

    @property
    def filler(self) -> Filler:
        return Filler(self._turn, self._reader, self.value)

    def value(self, binding: Binding) -> Any:
        value = evaluate(self.filler.filled(binding), self)
        return msgspec.to_builtins(value)  # dates go back to being text

    def payload(self, binding: Binding | None, what: str) -> Payload:
        match binding:
            case None:
                return NULL
            case Output(node, None, ()):
                return self._taken(node).result or NULL
        return self._turn.step.pack(to_json(self.value(binding), what))

    def param(self, name: str) -> Any:
        return self._params[name]

    def output(self, node: str, key: str | None) -> Any:
        upstream = self._taken(node)
        if key is None:
            return self._decode(upstream.result)
        return upstream.value_in(self._decode(upstream.values), node, key)

    def item(self, node: str, position: int) -> Any:
        return self._decode(_items(self._turn, self._reader, node)[position])

    def render(self, template: Template) -> Any:
        raise BadValue("Only a task's inputs can be templates.")

    @cached_property
    def _params(self) -> Any:
        return msgspec.json.decode(self._turn.run.request.params)

    def _taken(self, node: str) -> Upstream:
        upstream = _upstream(self._turn, self._reader, node)
        if upstream.error:
            raise BadValue(upstream.error)
        return upstream

    def _decode(self, payload: Payload | None) -> Any:
        return msgspec.json.decode(self._turn.step.unpack(payload or NULL))
