"""Fan-out and fan-in: a frame for each item, and a list of their results at the end."""

import math
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace_events.messages.payloads import NULL, Payload
from headrace_model import limits
from headrace_model.address import Address
from headrace_model.bindings import Binding, Output
from headrace_model.errors import BadValue
from headrace_model.spec import Map
from headrace_model.states import TaskState
from headrace_model.values import TABLE
from headrace_planner.core import airflow, repair_reuse
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.run_context import RunContext, do_soon
from headrace_planner.core.state import Frame, Gathered, Progress
from headrace_planner.core.work_items import EnterFrame, ExpandMap

ITEMS_READ_PER_STEP = 2000
_JSON_NAMES = {dict: "an object", str: "text", type(None): "None", bool: "a bool"}


def begin(ctx: RunContext, address: Address, body: Map, earlier: Progress | None) -> None:
    """With `earlier`, a repair may reuse the items that the map had then."""
    try:
        size = _size(body, _lists(ctx, address, body))
    except BadValue as problem:
        ctx.caches.map_items.take(ctx.key(address))
        ctx.end(address, TaskState.FAILED, error=str(problem))
        return
    reusable = max(earlier.started, earlier.reusable) if earlier and earlier.size == size else 0
    progress = Progress(size, reusable=reusable)
    ctx.set_state(address, TaskState.RUNNING, f"{size:,} items", progress=progress)
    ctx.enqueue(ExpandMap, address)


def expand(ctx: RunContext, address: Address) -> None:
    body, instance = ctx.node(address).body, ctx.instance(address)
    progress = instance.progress
    assert isinstance(body, Map)
    if instance.state.ended or progress is None:
        return
    if progress.started == progress.size or ctx.stopping_as:
        if not progress.open:
            _end(ctx, address, body, progress)
    elif _may_open(body, progress):
        entries = body.items_at(_lists(ctx, address, body), progress.started)
        item = address.frame(progress.started)
        items = tuple(map(ctx.step.pack, entries))
        before = ctx.frame(item) if progress.started < progress.reusable else None
        if before and _contents(before.items) != _contents(items):
            before = None
        progress = replace(progress, started=progress.started + 1, open=progress.open + 1)
        ctx.update(address, progress=progress)
        if before and not before.open and repair_reuse.keeps(ctx, item, before.state):
            ctx.bytes_carried += limits.KIB  # it writes nothing, but must fill the step
            on_item_end(ctx, address, before)
        else:
            ctx.put_frame(item, Frame(len(body.scope.nodes), items, is_replay=bool(before)))
            ctx.enqueue(EnterFrame, item)
            if _may_open(body, progress):
                ctx.enqueue(ExpandMap, address)


def _may_open(body: Map, progress: Progress) -> bool:
    has_room = body.concurrency is None or progress.open < body.concurrency
    return has_room and progress.started < progress.size and progress.is_within_window


def _contents(items: tuple[Payload, ...]) -> list[str | None]:
    return [item.blob.digest if item.blob else item.json for item in items]


def on_item_end(ctx: RunContext, address: Address, item: Frame) -> None:
    instance = ctx.instance(address)
    assert instance.progress
    failed = instance.progress.failed + (not item.state.is_ok)
    ctx.update(
        address,
        progress=replace(instance.progress, open=instance.progress.open - 1, failed=failed),
        attempts=max(instance.attempts, item.attempts),
    )
    ctx.enqueue(ExpandMap, address)


def _end(ctx: RunContext, address: Address, body: Map, progress: Progress) -> None:
    ctx.caches.map_items.take(ctx.key(address))
    gathered = progress.gathered or Gathered()
    ctx.update(address, progress=replace(progress, gathered=None))
    if ctx.stopping_as and (progress.failed or progress.started < progress.size):
        return ctx.end(address, ctx.stopping_as, "The run was stopped.")
    gathered, results = _read_on(ctx, address, body, progress, gathered)
    if gathered.items < progress.size:
        if results and gathered.size < limits.VALUE_BYTES:
            part = ctx.step.pack(_list_of(ctx.step.unpack_all(results)), inline_up_to=0)
            gathered = replace(gathered, parts=(*gathered.parts, part))
        ctx.update(address, progress=replace(progress, gathered=gathered))
        return do_soon(ctx.step, ExpandMap(ctx.run_id, address))
    state, error = TaskState.SUCCESS, None
    if body.is_airflow_map and progress.size:
        state, error = airflow.map_outcome(ctx, address, gathered)
    elif progress.failed:
        first = gathered.failure or "They were cancelled."
        error = f"{progress.failed:,} of {progress.size:,} items failed. {first}"
        return ctx.end(address, TaskState.FAILED, error=error)
    elif not gathered.size and body.if_empty == "skipped":
        return ctx.end(address, TaskState.SKIPPED, "It has no items.")
    try:
        return ctx.end(address, state, error=error, result=_result(ctx, address, gathered, results))
    except BadValue as problem:
        # The items did their work, so only a task that reads the list has to fail.
        return ctx.end(address, state, error=error or str(problem))


def _read_on(
    ctx: RunContext, address: Address, body: Map, progress: Progress, so_far: Gathered
) -> tuple[Gathered, list[Payload]]:
    """Read as many more items as one step should, and give their results."""
    indexes = range(so_far.items, min(so_far.items + ITEMS_READ_PER_STEP, progress.size))
    if body.is_airflow_map:
        so_far, results = airflow.read_items(ctx, address, body, indexes, so_far)
    else:
        items = [ctx.frame(address.frame(index)) for index in indexes]
        failures = (item.failure for item in items if item.failure)
        so_far = replace(so_far, failure=so_far.failure or next(failures, None))
        succeeded = (item for item in items if item.state is TaskState.SUCCESS)
        results = [] if progress.failed else [item.result or NULL for item in succeeded]
    size = so_far.size + sum(each.size + 1 for each in results)
    return replace(so_far, items=indexes.stop, size=size), results


def _result(ctx: RunContext, address: Address, gathered: Gathered, last: list[Payload]) -> Payload:
    what = f"The list of results of {ctx.graph.label(address)!r}"
    limits.require_size(what, gathered.size + 1, limits.VALUE_BYTES)
    unpacked, count = ctx.step.unpack_all([*gathered.parts, *last]), len(gathered.parts)
    json = _list_of([*(part[1:-1] for part in unpacked[:count]), *unpacked[count:]])
    limits.require_size(what, len(json), limits.VALUE_BYTES)
    return ctx.step.pack(json)


def _list_of(entries: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(entries)


def _lists(ctx: RunContext, address: Address, body: Map) -> list[list[bytes]]:
    """The lists to map over, cut into their items, so that each instance is sent only its own."""

    def cut() -> list[list[bytes]]:
        return [
            [msgspec.json.encode(item) for item in _list(ctx, address, binding)]
            for binding in body.over
        ]

    return ctx.caches.map_items.get_or_make(
        ctx.key(address), cut, weigh=lambda lists: sum(len(item) + 50 for item in chain(*lists))
    )


def _list(ctx: RunContext, address: Address, binding: Binding) -> list[Any]:
    value = Evaluator(ctx, address).value(binding)
    if isinstance(value, list):
        _require_count(len(value))
        return value
    if isinstance(binding, Output):
        source = ctx.instance(ctx.graph.seen_from(address, binding.node))
        if source.state is not TaskState.SUCCESS:
            return []
    if isinstance(value, dict) and TABLE in value:
        raise BadValue(
            ".map needs a list of items, but was given a table. Return a list of its rows, "
            "or of smaller tables."
        )
    found = _JSON_NAMES.get(type(value), "a number")
    raise BadValue(f".map needs a list of items, but was given {found}: {value!r:.80}")


def _size(body: Map, lists: list[list[bytes]]) -> int:
    lengths = [len(each) for each in lists]
    if body.combine == "product":
        return _require_count(math.prod(lengths))
    if len(set(lengths)) > 1:
        raise BadValue(f"The lists to zip must be equally long, but their lengths are {lengths}.")
    return lengths[0]


def _require_count(count: int) -> int:
    if count > limits.MAP_ITEMS:
        raise BadValue(
            f"The map has {count:,} items, past the limit of {limits.MAP_ITEMS:,} items a map. "
            "Map over batches of them instead."
        )
    return count
