"""`wait_for_event`: which event ends a wait, judged by when events came and not by when they are
read."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache

import msgspec
from msgspec.structs import replace

from headrace_events.clock import is_misdated
from headrace_events.messages.attempts import Outcome, Result
from headrace_model.address import Address
from headrace_model.durations import describe_duration
from headrace_model.errors import BadValue
from headrace_model.event_rules import key_text
from headrace_model.graph import Graph
from headrace_model.spec import EventWait, Loop, Sleep
from headrace_model.states import TaskState
from headrace_model.triggers import Plugin, Source, leaf_name
from headrace_planner.core import kept_events, listeners, run_events
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.listening_state import (
    LISTENERS,
    TAKEN,
    KeptEvent,
    Taken,
    key_prefix,
    quoted,
    reading_prefix,
    sortable,
)
from headrace_planner.core.run_context import RUN, RunContext
from headrace_planner.core.state import Awaited
from headrace_planner.core.work_items import CheckEvents


def begin(ctx: RunContext, address: Address, wait: EventWait) -> str:
    """Says what it waits for. Raises BadValue if it has no key."""
    step, timeout = ctx.step, ctx.node(address).policy.give_up_after
    since = _undelayed_start(ctx, address) - wait.lookback
    end = step.now + timeout if timeout else None
    awaited = Awaited(_key(ctx, address, wait), since, end, clock_offset=step.clock_offset)
    _set_awaited(ctx, address, awaited)
    for source in wait.sources:
        listeners.confirm_source(step, ctx.workflow, leaf_name(source))
    ctx.enqueue(CheckEvents, address)
    until = f"until {_describe_time(awaited.until)}" if awaited.until else "with no timeout"
    return f"for {_describe(wait, awaited)}, {until}"


def withdraw(ctx: RunContext, address: Address) -> None:
    _set_awaited(ctx, address, None)


def on_time_up(ctx: RunContext, address: Address) -> Result | None:
    awaited = _awaited(ctx, address)
    assert awaited
    assert awaited.until
    _set_awaited(ctx, address, replace(awaited, is_time_up=True))
    if not (result := check(ctx, address)):
        what, until = _describe(_wait(ctx, address), awaited), _describe_time(awaited.until)
        reason = f"for {what}. Its time was up at {until}, and events from before may be unread"
        ctx.set_state(address, TaskState.WAITING, reason, id_suffix="/time-up")
    return result


def check(ctx: RunContext, address: Address) -> Result | None:
    """The wait's result, if it is certain by now."""
    if (awaited := _awaited(ctx, address)) is None or ctx.stopping_as:
        return None
    wait, step = _wait(ctx, address), ctx.step
    source, event = _first_event(ctx, address, awaited)
    # An earlier event of another source would end the wait instead, or cancel the run.
    others = [*wait.sources, *run_events.cancel_sources(ctx)]
    if event:
        # A polled source's events are dated as they are found, so it can have no earlier one.
        others = [each for each in others if each != source and not isinstance(each, Plugin)]
        time = min(event.time, awaited.until or event.time)
    elif awaited.is_time_up and awaited.until:
        time = awaited.until
    else:
        return None
    names = (name for name in map(leaf_name, others) if name not in awaited.dropped)
    if unread := [it for it in names if not listeners.is_read_until(step, ctx.workflow, it, time)]:
        _set_awaited(ctx, address, replace(awaited, unread=tuple(unread), unread_until=time))
        for name in unread:
            listeners.ask_to_catch_up(step, ctx.workflow, name, time)
        return None
    if run_events.reason_to_cancel(ctx):  # with many listeners, the run's turn may be yet to come
        ctx.enqueue(CheckEvents, RUN)
        return None
    withdraw(ctx, address)
    if event:
        return _take(ctx, address, awaited, event)
    timeout = describe_duration(ctx.node(address).policy.give_up_after or timedelta(0))
    error = f"Gave up after {timeout} of waiting for {_describe(wait, awaited)}."
    return Result(Outcome.TIMED_OUT, error=error, retryable=False)


def on_source_dropped(ctx: RunContext, address: Address, source: str) -> Result | None:
    if (awaited := _awaited(ctx, address)) is None:
        return None
    wait = _wait(ctx, address)
    if source not in map(leaf_name, wait.sources) or _first_event(ctx, address, awaited)[1]:
        _set_awaited(ctx, address, replace(awaited, dropped=(*awaited.dropped, source)))
        return check(ctx, address)
    withdraw(ctx, address)
    error = (
        f"It waited for {_describe(wait, awaited)}, but a deploy removed that trigger or the "
        "workflow. To wait as the deployed workflow does, repair the run."
    )
    return Result(Outcome.FAILED, error=error, retryable=False)


def _awaited(ctx: RunContext, address: Address) -> Awaited | None:
    """With its times as the clock now has them. An event from either side of a jump counts."""
    awaited, offset = ctx.instance(address).awaited, ctx.step.clock_offset
    if awaited is None or not (by := awaited.clock_offset - offset):
        return awaited
    since, until = min(awaited.since, awaited.since + by), awaited.until and awaited.until + by
    return replace(awaited, since=since, until=until, clock_offset=offset)


def _key(ctx: RunContext, address: Address, wait: EventWait) -> str:
    if wait.key is not None:
        try:
            return key_text(Evaluator(ctx, address).value(wait.key))
        except BadValue as problem:
            raise BadValue(f"It has no key to wait for: {str(problem).rstrip('.')}.") from None
    if ctx.run.request.key is None:
        raise BadValue(
            "It waits for an event with the run's key, but this run has none. "
            "Start the run with a key, or give wait_for_event one with key=..."
        )
    return ctx.run.request.key


def _undelayed_start(ctx: RunContext, address: Address) -> datetime:
    """When the wait would have begun if only sleeps took time. Lag, queues and tasks vary."""
    graph = ctx.graph

    @cache
    def slept_before(node: str) -> timedelta:
        return max(
            (
                slept_before(earlier) + body.duration
                for earlier in graph.ancestors(node)
                if isinstance(body := graph.nodes[earlier].node.body, Sleep)
                and ctx.instance(graph.seen_from(address, earlier)).state is TaskState.SUCCESS
            ),
            default=timedelta(0),
        )

    return min((ctx.run.first_event_at or ctx.step.now) + slept_before(address.node), ctx.step.now)


def _first_event(
    ctx: RunContext, address: Address, awaited: Awaited
) -> tuple[Source, KeptEvent] | tuple[None, None]:
    found, taken = [], None
    for source in _wait(ctx, address).sources:
        # Nothing tells when a polled event really came, so one that is found late still counts.
        until = None if isinstance(source, Plugin) else awaited.until
        prefix = key_prefix(ctx.workflow, leaf_name(source), awaited.key)
        for event in kept_events.since(ctx.step, prefix, awaited.since):
            if until and event.time > until and not is_misdated(event.time, ctx.step.now):
                continue
            taken = _taken_earlier(ctx, address, awaited.key) if taken is None else taken
            if (event.name, event.id) not in taken and not run_events.is_own(ctx, event):
                found.append((source, event))
                break
    return min(found, key=lambda each: each[1].time) if found else (None, None)


def _take(ctx: RunContext, address: Address, awaited: Awaited, event: KeptEvent) -> Result:
    step = ctx.step
    row = f"{ctx.run_id}/{quoted(awaited.key)}/{address.label(address.node)}"
    step.put(TAKEN, row, Taken(address, event.name, event.id))
    # Stored anew, as pruning takes a run's blobs to be younger than the run.
    data = step.unpack(event.data)
    ctx.bytes_carried += len(data)
    values = msgspec.json.encode({"id": event.id, "name": event.name, "time": event.time})
    return Result(Outcome.SUCCEEDED, step.pack(data), step.pack(values))


def _taken_earlier(ctx: RunContext, address: Address, key: str) -> set[tuple[str, str]]:
    graph = ctx.graph
    before = graph.ancestors(address.node)
    around = (info.node.body for info in graph.enclosing(address.node))
    follows_a_wait = any(
        isinstance(info.node.body, EventWait)
        and any(each.node.id in before for each in graph.enclosing(node))
        for node, info in graph.nodes.items()
    )
    if not follows_a_wait and not any(isinstance(body, Loop) for body in around):
        return set()  # so that the items of a large map do not each read all the others' rows
    rows = ctx.step.scan(TAKEN, f"{ctx.run_id}/{quoted(key)}/")
    return {(it.name, it.id) for _, it in rows if _is_earlier(graph, it.by, address, before)}


def _is_earlier(graph: Graph, one: Address, other: Address, before_other: set[str]) -> bool:
    """Whether `one` is upstream of `other`, or in an earlier pass of a loop that both are in."""
    paths = ([*graph.enclosing(each.node)][::-1] for each in (one, other))
    for depth, (ours, theirs) in enumerate(zip(*paths, strict=False)):
        if ours is not theirs:
            return ours.node.id in before_other
        if one.indexes[depth : depth + 1] != other.indexes[depth : depth + 1]:
            return isinstance(ours.node.body, Loop) and one.indexes[depth] < other.indexes[depth]
    return False


def _set_awaited(ctx: RunContext, address: Address, awaited: Awaited | None) -> None:
    """The wait's rows among the listeners follow from this alone, so none is left behind."""
    old, new = (set(_rows(ctx, address, it)) for it in (ctx.instance(address).awaited, awaited))
    for row in sorted(old - new):
        ctx.step.delete(LISTENERS, row)
    for row in sorted(new - old):
        ctx.step.put(LISTENERS, row, CheckEvents(ctx.run_id, address))
    ctx.update(address, awaited=awaited)


def _rows(ctx: RunContext, address: Address, awaited: Awaited | None) -> Iterator[str]:
    if awaited is None:
        return
    for source in _wait(ctx, address).sources:
        yield key_prefix(ctx.workflow, leaf_name(source), awaited.key) + ctx.key(address)
    if time := awaited.unread_until:
        for name in awaited.unread:
            yield f"{reading_prefix(ctx.workflow, name)}{sortable(time)}/{ctx.key(address)}"


def _wait(ctx: RunContext, address: Address) -> EventWait:
    body = ctx.node(address).body
    assert isinstance(body, EventWait)
    return body


def _describe(wait: EventWait, awaited: Awaited) -> str:
    return f"an event with the key {awaited.key!r} from {' or '.join(map(leaf_name, wait.sources))}"


def _describe_time(time: datetime) -> str:
    return time.isoformat(timespec="seconds")
