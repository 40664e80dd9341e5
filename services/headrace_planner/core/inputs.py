"""Gathers what an instance reads: for a runner as Work, or to evaluate a binding here."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace_events.messages.payloads import NULL, Payload, digest_of
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import AttemptHistory, RunFacts, Upstream, Work
from headrace_model.address import ROOT, Address
from headrace_model.bindings import Binding, Dict, Item, List, Literal, Output, Template, evaluate
from headrace_model.errors import BadValue
from headrace_model.graph import NodeInfo, reads_of
from headrace_model.limits import KIB
from headrace_model.spec import Loop, Task, Workflow
from headrace_model.states import TaskState
from headrace_model.triggers import Times
from headrace_model.values import to_json
from headrace_planner.core.databricks import TextFiller
from headrace_planner.core.outlets import calendars_of
from headrace_planner.core.run_context import RunContext

# Inside a map, larger data is sent as one blob, so that it is not copied for every item.
_SHARED_BYTES = 4 * KIB


def work_for(ctx: RunContext, address: Address, error: str | None = None) -> Payload:
    """All that a runner needs for an attempt. Raises BadValue if a `Text` cannot be filled in."""
    info = ctx.node_info(address)

    def share(payload: Payload | None) -> Payload | None:
        if payload and payload.json and len(payload.json) > KIB:  # or else it stays as it is
            return pack(payload.json, payload.json.encode)
        return payload

    def pack(source: Hashable | None, encode: Callable[[], bytes]) -> Payload:
        if not info.depth:
            return ctx.step.pack(encode())
        if source is None:
            return ctx.step.pack(encode(), _SHARED_BYTES)
        if source not in ctx.caches.shared:
            json = encode()
            ctx.caches.shared.put(source, (json, digest_of(json)), 2 * len(json) + KIB)
        json, digest = ctx.caches.shared[source]
        return ctx.step.pack(json, _SHARED_BYTES, digest)

    body, reads = info.node.body, info.reads
    assert isinstance(body, Task)
    if info.has_texts:
        filler = TextFiller(ctx, address, Evaluator(ctx, address).value)
        inputs = {name: filler.filled(each) for name, each in body.inputs.items()}
        body, reads = replace(body, inputs=inputs), reads_of(*inputs.values())
    if info.depth and any(_is_shared_part(ctx, info, read) for read in reads):
        inputs = {name: _inline_parts(ctx, address, each) for name, each in body.inputs.items()}
        body, reads = replace(body, inputs=inputs), reads_of(*inputs.values())
    keys_read: dict[str, set[str | None]] = {}  # by node, where None is its result
    for read in reads:
        if isinstance(read, Output):
            keys_read.setdefault(read.node, set()).add(read.key)
    upstream = {}
    for node, keys in keys_read.items():
        whole = _upstream(ctx, address, node)
        result = share(whole.result) if None in keys else None
        values = share(whole.values) if keys != {None} else None
        upstream[node] = Upstream(whole.state, result, values, whole.error)
    request = ctx.run.request
    unchanged = (request.release.version, address.node) if body is info.node.body else None
    work = Work(
        task=pack(unchanged, lambda: msgspec.json.encode(body)),
        facts=pack(request, lambda: msgspec.json.encode(facts_of(request, ctx.graph.workflow))),
        upstream=upstream,
        items={
            read.node: _items(ctx, address, read.node) for read in reads if isinstance(read, Item)
        },
        previous=_previous_pass(ctx, address),
        error=error,
        history=_history(ctx, address) if body.queries_planner or body.keeps_notes else None,
        preload=body.preload,
        is_cached=bool(info.node.policy.cache),
    )
    payload = ctx.step.pack(msgspec.json.encode(work))
    ctx.bytes_carried += payload.size
    return payload


def _history(ctx: RunContext, address: Address) -> AttemptHistory:
    instance, run, policy = ctx.instance(address), ctx.run, ctx.node(address).policy
    return AttemptHistory(
        last_attempt=instance.attempts_before + policy.retries.count + 1,
        repairs=run.generation,
        run_started_at=run.started_at,
        is_backfill=run.request.backfill is not None,
        notes=instance.notes,
        child=instance.child_run_end,
        answer=instance.answer,
        timeout=policy.timeout.total_seconds() if policy.timeout else None,
    )


def _is_shared_part(ctx: RunContext, reader: NodeInfo, read: Binding) -> bool:
    if not isinstance(read, Output) or not (read.path or read.key):
        return False
    return ctx.graph.nodes[read.node].depth < reader.depth


def _inline_parts(ctx: RunContext, address: Address, binding: Binding) -> Binding:
    """Pick parts of outer results here, once, or every item of a map would load them whole."""
    match binding:
        case List(items):
            return List(tuple(_inline_parts(ctx, address, item) for item in items))
        case Dict(entries):
            return Dict({key: _inline_parts(ctx, address, each) for key, each in entries.items()})
        case Template(names=names):
            inlined = {key: _inline_parts(ctx, address, each) for key, each in names.items()}
            return replace(binding, names=inlined)
        case Output(node) if _is_shared_part(ctx, ctx.node_info(address), binding):
            source = ctx.key(ctx.graph.seen_from(address, node))
            with suppress(BadValue):  # the task will get the same error, and fail
                json = ctx.caches.result_parts.get_or_make(
                    f"{source}/{ctx.run.generation}/{binding}",
                    lambda: msgspec.json.encode(Evaluator(ctx, address).value(binding)),
                    weigh=lambda json: len(json) + 500,
                )
                return Literal(msgspec.Raw(json))
    return binding


def facts_of(request: RunRequest, workflow: Workflow) -> RunFacts:
    return RunFacts(
        params=request.params,
        param_types={parameter.name: parameter.type for parameter in workflow.params},
        logical_time=request.logical_time,
        partition=request.partition,
        timezone=request.timezone or workflow.trigger.timezone,
        clocks=tuple(  # every task is sent them
            each.near(request.logical_time) if isinstance(each, Times) else each
            for each in workflow.trigger.clocks
        ),
        events=request.events,
        key=request.key,
        period=request.period,
        calendars=calendars_of(request, workflow),
    )


def _upstream(ctx: RunContext, reader: Address, node: str) -> Upstream:
    instance = ctx.instance(ctx.graph.seen_from(reader, node))
    # A success that has an error has a result that was too large to keep whole.
    error = instance.error if instance.state is TaskState.SUCCESS else None
    return Upstream(instance.state, instance.result, instance.values, error)


def _items(ctx: RunContext, reader: Address, map_node: str) -> tuple[Payload, ...]:
    depth = ctx.graph.nodes[map_node].depth + 1
    return ctx.frame(Address(map_node, reader.indexes[:depth])).items


def _previous_pass(ctx: RunContext, address: Address) -> Payload | None:
    for info in ctx.graph.enclosing(address.node):
        if info.owner != ROOT and isinstance(ctx.graph.nodes[info.owner].node.body, Loop):
            *outer, index = address.indexes[: info.depth]
            return ctx.frame(Address(info.owner, (*outer, index - 1))).result if index else None
    return None


class Evaluator:
    """The few values that the planner itself must put together: lists to map over, the results
    of groups, and the parameters of child runs. Raises BadValue."""

    def __init__(self, ctx: RunContext, reader: Address) -> None:
        self._ctx = ctx
        self._reader = reader

    def value(self, binding: Binding) -> Any:
        filled = TextFiller(self._ctx, self._reader, self.value).filled(binding)
        return msgspec.to_builtins(evaluate(filled, self))  # dates go back to being text

    def payload(self, binding: Binding | None, what: str) -> Payload:
        match binding:
            case None:
                return NULL
            case Output(node, None, ()):
                return self._readable(node).result or NULL
        return self._ctx.step.pack(to_json(self.value(binding), what))

    def param(self, name: str) -> Any:
        return self._params[name]

    def output(self, node: str, key: str | None) -> Any:
        upstream = self._readable(node)
        if key is None:
            return self._decode(upstream.result)
        return upstream.value_in(self._decode(upstream.values), node, key)

    def item(self, node: str, position: int) -> Any:
        return self._decode(_items(self._ctx, self._reader, node)[position])

    def render(self, template: Template) -> Any:
        raise BadValue("Only a task's inputs can be templates.")

    @cached_property
    def _params(self) -> Any:
        return msgspec.json.decode(self._ctx.run.request.params)

    def _readable(self, node: str) -> Upstream:
        upstream = _upstream(self._ctx, self._reader, node)
        if upstream.error:
            raise BadValue(upstream.error)
        return upstream

    def _decode(self, payload: Payload | None) -> Any:
        return msgspec.json.decode(self._ctx.step.unpack(payload or NULL))
