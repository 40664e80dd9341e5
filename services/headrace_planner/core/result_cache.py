"""Keeps the results of tasks that have `cache`, each until the run that made it is pruned.

Only a worker can see a task's files, so it makes the keys, and decides whether an entry still fits.
"""

from msgspec.structs import replace

from headrace_events.messages.attempts import Result
from headrace_events.messages.task_queries import CacheEntry, KeepInCache, UseCached
from headrace_events.processor.step import Step
from headrace_model.address import Address
from headrace_model.states import CACHED
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import CACHE, CACHED_BY, digest


def find(ctx: RunContext, address: Address, key: str) -> CacheEntry | None:
    row, most = _row(ctx, address, key), ctx.node(address).policy.cache
    entry = ctx.step.get(CACHE, row)
    if entry is None or not most or (most is not True and ctx.step.now - entry.time > most):
        return None
    if ctx.run.repair_plan.tasks and not ctx.run.repair_plan.mark:
        # Someone doubts this result, so it must not come back if their rerun fails.
        ctx.step.delete(CACHE, row)
        return replace(entry, is_bypassed=True)
    return entry


def note(ctx: RunContext, address: Address, use: KeepInCache | UseCached) -> None:
    ctx.update(address, cache_use=(ctx.instance(address).dispatches, use))


def on_success(ctx: RunContext, address: Address, result: Result) -> str | None:
    """Gives the reason to show, if the result came from the cache."""
    instance = ctx.instance(address)
    ctx.update(address, cache_use=None)
    if not instance.cache_use or instance.cache_use[0] != instance.dispatches:
        return None
    if isinstance(use := instance.cache_use[1], UseCached):
        return f"{CACHED} from run {use.run_id}"
    entry = CacheEntry(use, ctx.run_id, ctx.step.now, result.result, result.values, result.emits)
    for key in dict.fromkeys((use.call, use.key)):
        ctx.step.put(CACHE, row := _row(ctx, address, key), entry)
        ctx.step.put(CACHED_BY, f"{ctx.run_id}/{row}", row)
    return None


def forget(step: Step, run_id: str, row: str) -> None:
    """Unless a later run has replaced it."""
    if (entry := step.get(CACHE, row)) and entry.run_id == run_id:
        step.delete(CACHE, row)
    step.delete(CACHED_BY, f"{run_id}/{row}")


def _row(ctx: RunContext, address: Address, key: str) -> str:
    release = ctx.run.request.release
    code = digest(release.version, release.bundle.digest, address.node)
    return f"{ctx.workflow}/{code}/{key}"
