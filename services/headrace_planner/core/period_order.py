"""Keeps a roll-up's run with old versions of a period's parts from ending after one with newer.

A workflow's own queue starts a period's runs in order. A backfill has another queue, which keeps
no such order and which a live run must not wait for, so there the newer run replaces the older.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.runs import CancelRun, RunRequest
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.triggers import Asset, rules_of
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import RUNS, group_name, run_queue_of


class Latest(Struct, frozen=True, array_like=True):
    version: datetime
    run_id: str


UNFINISHED = Table("unfinished-of-period", bool)  # workflow/group/queue/run
LATEST = Table("latest-of-period", dict[str, Latest])  # workflow/group -> by asset


def why_outdated(ctx: RunContext) -> str | None:
    """For a repair, or a request that did not come from the trigger service in its turn."""
    if not _is_roll_up(ctx):
        return None
    request = ctx.run.request
    latest = ctx.step.get(LATEST, group_name(request)) or {}
    for asset, version in _versions(ctx, ctx.events()).items():
        if asset in latest and version < latest[asset].version:
            return f"Run {latest[asset].run_id} has later updates of {request.partition}."
    return None


def is_in_turn(request: RunRequest) -> bool:
    """The trigger service's requests are in the order of their updates, whatever the clock did."""
    return request.backfill.is_dependant if request.backfill else not request.by_hand


def replace_older(ctx: RunContext) -> None:
    if not (_is_roll_up(ctx) and (own := _versions(ctx, ctx.events()))):
        return
    step, request = ctx.step, ctx.run.request
    is_newest = is_in_turn(request) and not ctx.run.generation
    latest = step.get(LATEST, group_name(request)) or {}
    why = f"Replaced by run {ctx.run_id}, which has later updates of {request.partition}."
    for key in _unordered(ctx):
        other = RunContext(step, ctx.caches, step.require(RUNS, key.rpartition("/")[2]))
        theirs = _versions(ctx, events := other.events())
        if any(is_newest or theirs[asset] < own[asset] for asset in theirs.keys() & own.keys()):
            step.delete(UNFINISHED, key)
            step.emit(CancelRun(ctx.workflow, other.run_id, why))
            outdated = {it for it in theirs if it in latest and theirs[it] < latest[it].version}
            _take_over(ctx, [event for event in events if event.name not in outdated])
    step.put(UNFINISHED, _queue_prefix(request) + ctx.run_id, True)
    seen = {asset: Latest(it, ctx.run_id) for asset, it in _versions(ctx, ctx.events()).items()}
    step.put(LATEST, group_name(request), latest | seen)


def on_run_end(ctx: RunContext) -> None:
    if _is_roll_up(ctx):
        ctx.step.delete(UNFINISHED, _queue_prefix(ctx.run.request) + ctx.run_id)


def forget_run(step: Step, request: RunRequest) -> None:
    if request.partition and (latest := step.get(LATEST, key := group_name(request))):
        if kept := {asset: it for asset, it in latest.items() if it.run_id != request.run_id}:
            step.put(LATEST, key, kept)
        else:
            step.delete(LATEST, key)


def _is_roll_up(ctx: RunContext) -> bool:
    request = ctx.run.request
    return bool(request.partition and not request.parent and _rolled_up_assets(ctx))


def _rolled_up_assets(ctx: RunContext) -> set[str]:
    leaves = ctx.graph.workflow.trigger.leaves
    return {it.name for it in leaves if isinstance(it, Asset) and rules_of(it).roll_up}


def _versions(ctx: RunContext, events: Sequence[Event]) -> dict[str, datetime]:
    """For each asset that is rolled up, when the last of these parts of it was read."""
    assets = _rolled_up_assets(ctx)
    parts = (it for it in events if it.kind == "asset" and it.name in assets)
    return dict(sorted((it.name, it.routed_at or it.time) for it in parts))


def _unordered(ctx: RunContext) -> list[str]:
    """The rows of the period's unfinished runs that could end after this one."""
    step, request = ctx.step, ctx.run.request
    period, own = f"{group_name(request)}/", _queue_prefix(request)
    if run_queue_of(request) != ctx.workflow:
        return [key for key, _ in step.scan(UNFINISHED, period)]
    # Not one scan, as the runs of its own queue may be many.
    before = takewhile(lambda row: row[0] < own, step.scan(UNFINISHED, period))
    after = step.scan(UNFINISHED, period, start=f"{own[:-1]}0")  # "0" follows "/"
    return [key for key, _ in (*before, *after)]


def _take_over(ctx: RunContext, events: Sequence[Event]) -> None:
    """With `|`, the run that is replaced may also be about sides that this one is not."""
    on = ctx.graph.workflow.trigger.on
    if on and on.has_alternatives():
        own = ctx.events()
        sides = {(event.kind, event.name) for event in own}
        if others := [event for event in events if (event.kind, event.name) not in sides]:
            packed = ctx.step.pack(msgspec.json.encode(own + others))
            ctx.update_run(request=replace(ctx.run.request, events=packed))


def _queue_prefix(request: RunRequest) -> str:
    return f"{group_name(request)}/{run_queue_of(request)}/"
