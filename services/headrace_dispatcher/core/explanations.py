"""Reports the runners, how busy the queues are, and why a ready task still waits."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import timedelta
from itertools import islice

from msgspec.structs import replace

from headrace_dispatcher.core.backlog import Backlog
from headrace_dispatcher.core.limit_usage import Usage, held_by, limits_of
from headrace_dispatcher.core.rates import Rates
from headrace_dispatcher.core.state import MOST_SHARED, TASKS, Runner
from headrace_events.messages.attempts import TaskReady
from headrace_events.messages.operations import AskDispatcher
from headrace_events.messages.replies import DispatchState, PoolState, QueueLoad, RunnerState
from headrace_events.processor.step import Step
from headrace_model.durations import describe_duration
from headrace_model.policy import Limit

_TASKS_EXPLAINED = 200
_HOLDERS_NAMED = 5


class _Holders:
    """Who has the pools' slots."""

    def __init__(self, runners: Mapping[str, Runner]) -> None:
        self.usage = Usage()
        self.by_limit = defaultdict[str, list[str]](list)
        for runner in runners.values():
            for id, assignment in runner.assigned.items():
                self.usage.take(limits := held_by(assignment))
                for limit in limits:
                    self.by_limit[limit.name].append(id)


def loads(runners: Mapping[str, Runner], backlog: Backlog, rates: Rates) -> dict[str, QueueLoad]:
    held = [assignment for runner in runners.values() for assignment in runner.assigned.values()]
    running, usage = Counter(each.queue for each in held if not each.is_deferred), Usage(held)
    waiting, startable = Counter[str](), Counter[str]()
    for runner in runners.values():
        for id in runner.in_slots.difference(runner.slot_holders()):  # it is reserved ahead
            running[runner.assigned[id].queue] -= 1
            waiting[runner.assigned[id].queue] += 1
    staying = [it for it in runners.values() if not it.status.draining]
    draining = [it for it in runners.values() if it.status.draining]
    need_a_runner = set[str]()  # if not a slot
    with rates.supposing():
        for lane, size in backlog.sizes().items():
            waiting[lane.queue] += size.waiting
            room = min([rates.room(lane.limits, size.unblocked), *map(usage.room, lane.limits)])
            rates.reserve(lane.limits, room)
            usage.take(lane.limits, room)
            if not lane.is_shared:
                startable[lane.queue] += room
            elif room:
                need_a_runner.add(lane.queue)
    demand = _slots_needed(staying, startable) | Counter(need_a_runner)
    # A scaler counts a draining runner as a whole one, though it takes none of this work.
    for queue in demand:
        demand[queue] += sum(it.status.slots for it in draining if it.serves(queue))
    demand |= _slots_needed(draining, Counter())
    return {
        queue: QueueLoad(waiting[queue], running[queue], demand[queue])
        for queue in sorted({*waiting, *demand})
    }


def _slots_needed(runners: list[Runner], startable: Counter[str]) -> Counter[str]:
    """At least one for a queue whose deferred or shared tasks they hold."""
    in_slots = Counter(it.assigned[id].queue for it in runners for id in it.in_slots)
    held = {each.queue for it in runners for each in it.assigned.values()}
    return (in_slots + startable) | Counter(held)


def explain(
    step: Step, ask: AskDispatcher, runners: Mapping[str, Runner], backlog: Backlog, rates: Rates
) -> None:
    tasks = step.scan(TASKS, f"{ask.run_id}/") if ask.run_id else ()
    waiting = (task.ready for attempt_id, task in tasks if attempt_id in backlog)
    load = loads(runners, backlog, rates)
    holders = _Holders(runners)
    reasons = {
        ready.task: _reason(step, ready, runners, holders, rates, load[ready.queue])
        for ready in islice(waiting, _TASKS_EXPLAINED)
    }
    states = [
        RunnerState(
            name,
            it.status.host,
            it.status.slots,
            min(len(it.in_slots), it.status.slots),
            it.status.queues,
            it.heard_at,
            it.status.draining,
            it.clock_ahead,
        )
        for name, it in runners.items()
    ]
    sizes = {queue: each.waiting for queue, each in load.items() if each.waiting}
    pools = _pools(step, runners, backlog)
    step.reply(ask, DispatchState(states, sizes, reasons, load, pools))


def _pools(step: Step, runners: Mapping[str, Runner], backlog: Backlog) -> list[PoolState]:
    held = {id: each for runner in runners.values() for id, each in runner.assigned.items()}
    limits: list[Limit] = []
    usage, waiting = Usage(), Counter[str]()
    for id, assignment in held.items():
        if held_by(assignment):  # by the limits as declared, so that a pool's keys add up
            limits += (declared := step.require(TASKS, id).ready.limits)
            usage.take(held_by(replace(assignment, limits=declared)))
    for lane, size in backlog.sizes().items():
        limits += (needed := (*lane.limits, *lane.per_key))
        waiting.update({limit.name: size.waiting for limit in needed})
    pools = {limit.name: limit for limit in limits if not limit.per_run}
    rates = {limit.name: str(limit.rate) for limit in limits if limit.rate}
    return [
        PoolState(name, pool.slots, usage.taken(pool), waiting[name], rates.get(name), pool.per_key)
        for name, pool in sorted(pools.items())
    ]


def _reason(
    step: Step,
    ready: TaskReady,
    runners: Mapping[str, Runner],
    holders: _Holders,
    rates: Rates,
    load: QueueLoad,
) -> str:
    fresh, own = [it for it in runners.values() if it.is_fresh(step.now)], ready.attempt.id
    serving = [it for it in fresh if own in it.deferred] or [
        it for it in fresh if it.serves(ready.queue) and not it.status.draining
    ]
    if not serving:
        return (
            f"No runner serves the queue {ready.queue}. "
            f"Start one with: headrace serve runner --queue {ready.queue}"
        )
    is_resuming = any(own in it.deferred for it in runners.values())
    for limit in limits_of(ready):
        is_held = is_resuming and limit.counts_waiting
        if not is_held and not holders.usage.room(limit):
            names = _name(step, holders.by_limit[limit.name], runners)
            return f"The pool {limit.name} is full, held by {names}."
        if not is_resuming and not rates.room([limit]):
            return _rate_reason(step, rates, limit)
    if ready.is_shared:
        return (
            f"Every runner on the queue {ready.queue} has its {MOST_SHARED:,} shared tasks. "
            f"Tasks waiting there: {load.waiting:,}."
        )
    busy = [id for runner in serving for id in runner.slot_holders()]
    return (
        f"Every slot on the queue {ready.queue} is taken, by {_name(step, busy, runners)}. "
        f"Tasks waiting there: {load.waiting:,}."
    )


def _rate_reason(step: Step, rates: Rates, limit: Limit) -> str:
    assert limit.rate
    reached = f"The pool {limit.name} has reached its rate of {limit.rate}."
    if (time := rates.next_room_at(step, limit)) is None:
        span = describe_duration(timedelta(seconds=limit.rate.seconds))
        return (
            f"{reached} Its next task can start {span} after one that is now loading has started."
        )
    wait = describe_duration(max(time - step.now, timedelta()))
    return f"{reached} Its next task can start in {wait} (at {time:%Y-%m-%d %H:%M:%S} UTC)."


def _name(step: Step, attempt_ids: list[str], runners: Mapping[str, Runner]) -> str:
    begun = {id for runner in runners.values() for id in runner.status.successors}

    def task(ready: TaskReady) -> str:
        current = (it.task for it in ready.successors if ready.attempt_of(it).id in begun)
        return next(current, ready.task)

    named = [step.require(TASKS, each).ready for each in attempt_ids[:_HOLDERS_NAMED]]
    names = [f"{task(it)} of {it.attempt.workflow} (run {it.attempt.run_id})" for it in named]
    more = len(attempt_ids) - len(names)
    return (", ".join(names) or "attempts that are being killed") + (
        f" and {more:,} more" if more else ""
    )
