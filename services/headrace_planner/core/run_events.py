"""When a run's own events came, from which its waits look back and `cancel_on` counts."""

from datetime import datetime

from headrace_events.messages.asset_updates import published_at
from headrace_events.messages.work import Event
from headrace_model.states import CANCELLED_BY_EVENT
from headrace_model.triggers import Source, leaf_name
from headrace_planner.core import kept_events
from headrace_planner.core.listening_state import (
    LISTENERS,
    UNFINISHED,
    KeptEvent,
    key_prefix,
    sortable,
)
from headrace_planner.core.run_context import RUN, RunContext
from headrace_planner.core.work_items import CheckEvents


def start_listening(ctx: RunContext) -> None:
    """For a run that is requested or repaired. No earlier event cancels a repair."""
    if not ctx.graph.workflow.trigger.listens_to:
        return
    step, run = ctx.step, ctx.run
    asked_at = published_at(step.origin.appended_at, step.now) if step.origin else step.now
    times = [event.time for event in ctx.events() if not event.context] or [asked_at]
    first = run.first_event_at or min(times)
    ctx.update_run(first_event_at=first, last_event_at=asked_at if run.generation else max(times))
    step.put(UNFINISHED, _unfinished_row(ctx, first), first)
    for prefix in _cancel_prefixes(ctx).values():
        step.put(LISTENERS, prefix + ctx.run_id, CheckEvents(ctx.run_id, RUN))


def stop_listening(ctx: RunContext) -> None:
    if first := ctx.run.first_event_at:
        ctx.step.delete(UNFINISHED, _unfinished_row(ctx, first))
        for prefix in _cancel_prefixes(ctx).values():
            ctx.step.delete(LISTENERS, prefix + ctx.run_id)


def on_source_dropped(ctx: RunContext, source: str) -> None:
    ctx.step.delete(LISTENERS, _cancel_prefixes(ctx)[source] + ctx.run_id)


def reason_to_cancel(ctx: RunContext) -> str | None:
    if (last := ctx.run.last_event_at) is None or ctx.run.state.ended:
        return None
    for source, prefix in _cancel_prefixes(ctx).items():
        for event in kept_events.since(ctx.step, prefix, last):
            if event.time > last or not any(_is_as_late(own, event) for own in ctx.events()):
                key, time = ctx.run.request.key, event.time.isoformat(timespec="seconds")
                return f"{CANCELLED_BY_EVENT}{event.id} of {source}, for {key!r} at {time}."
    return None


def cancel_sources(ctx: RunContext) -> tuple[Source, ...]:
    return () if ctx.run.request.key is None else ctx.graph.workflow.trigger.cancel_on


def is_own(ctx: RunContext, event: KeptEvent) -> bool:
    """One source may both start runs and be listened to."""
    first, last = ctx.run.first_event_at, ctx.run.last_event_at
    if not (first and last and first <= event.time <= last):
        return False
    return any((own.name, own.id) == (event.name, event.id) for own in ctx.events())


def _is_as_late(own: Event, event: KeptEvent) -> bool:
    """Kafka's times are whole milliseconds. Where nothing else tells, the cancel came later."""
    if own.name != event.name or own.time != event.time:
        return False
    if own.position and event.position and own.position[0] == event.position[0]:
        return own.position >= event.position
    return own.id == event.id


def _cancel_prefixes(ctx: RunContext) -> dict[str, str]:
    key, sources = ctx.run.request.key or "", map(leaf_name, cancel_sources(ctx))
    return {source: key_prefix(ctx.workflow, source, key) for source in sources}


def _unfinished_row(ctx: RunContext, first: datetime) -> str:
    return f"{ctx.workflow}/{sortable(first)}/{ctx.run_id}"
