"""Says who the runners are, how busy the queues are, and why a ready task still waits."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice

from headrace_dispatcher.core.backlog import Backlog
from headrace_dispatcher.core.state import TASKS, Runner
from headrace_events import answers
from headrace_events.answers import DispatchState, PoolState, QueueLoad, RunnerState
from headrace_events.messages.attempts import TaskReady
from headrace_events.messages.operations import AskDispatcher
from headrace_events.processor.step import Step

_TASKS_EXPLAINED = 200
_HOLDERS_NAMED = 5


def loads(runners: Mapping[str, Runner], backlog: Backlog) -> dict[str, QueueLoad]:
    held = [assignment for runner in runners.values() for assignment in runner.holds.values()]
    running, pools = Counter(each.queue for each in held), Counter(each.pool for each in held)
    waiting, startable = Counter[str](), Counter[str]()
    for lane, size in backlog.sizes().items():
        waiting[lane.queue] += size
        if lane.pool:
            size = min(size, max(0, lane.pool_slots - pools[lane.pool]))
            pools[lane.pool] += size
        startable[lane.queue] += size
    return {
        queue: QueueLoad(waiting[queue], running[queue], running[queue] + startable[queue])
        for queue in sorted({*waiting, *running})
    }


def explain(
    step: Step, ask: AskDispatcher, runners: Mapping[str, Runner], backlog: Backlog
) -> None:
    tasks = step.scan(TASKS, f"{ask.run_id}/") if ask.run_id else ()
    waiting = (task.ready for attempt_id, task in tasks if attempt_id in backlog)
    load = loads(runners, backlog)
    reasons = {
        ready.task: _reason(step, ready, runners, load[ready.queue])
        for ready in islice(waiting, _TASKS_EXPLAINED)
    }
    states = [
        RunnerState(
            name,
            it.status.host,
            it.status.slots,
            len(it.holds),
            it.status.queues,
            it.heard_at,
            it.status.draining,
        )
        for name, it in runners.items()
    ]
    sizes = {queue: each.waiting for queue, each in load.items() if each.waiting}
    pools = _pools(step, runners, backlog)
    answers.reply(step, ask, DispatchState(states, sizes, reasons, load, pools))


def _pools(step: Step, runners: Mapping[str, Runner], backlog: Backlog) -> list[PoolState]:
    slots, busy, waiting = dict[str, int](), Counter[str](), Counter[str]()
    for runner in runners.values():
        for attempt_id, held in runner.holds.items():
            if held.pool:
                slots[held.pool] = step.require(TASKS, attempt_id).ready.pool_slots
                busy[held.pool] += 1
    for lane, size in backlog.sizes().items():
        if lane.pool:
            slots[lane.pool] = lane.pool_slots
            waiting[lane.pool] += size
    return [PoolState(name, slots[name], busy[name], waiting[name]) for name in sorted(slots)]


def _reason(step: Step, ready: TaskReady, runners: Mapping[str, Runner], load: QueueLoad) -> str:
    serving = [
        it for it in runners.values() if it.is_available(step.now) and it.serves(ready.queue)
    ]
    if not serving:
        return (
            f"No runner serves the queue {ready.queue}. "
            f"Start one with: headrace serve runner --queue {ready.queue}"
        )
    holders = [
        id for it in runners.values() for id, held in it.holds.items() if held.pool == ready.pool
    ]
    if ready.pool and len(holders) >= ready.pool_slots:
        return f"The pool {ready.pool} is full, held by {_name(step, holders)}."
    busy = [attempt_id for runner in serving for attempt_id in runner.holds]
    return (
        f"Every slot on the queue {ready.queue} is taken, by {_name(step, busy)}. "
        f"Tasks waiting there: {load.waiting:,}."
    )


def _name(step: Step, attempt_ids: list[str]) -> str:
    named = [step.require(TASKS, each).ready for each in attempt_ids[:_HOLDERS_NAMED]]
    names = [f"{it.task} of {it.attempt.workflow} (run {it.attempt.run_id})" for it in named]
    more = len(attempt_ids) - len(names)
    return (", ".join(names) or "attempts that are being killed") + (
        f" and {more:,} more" if more else ""
    )
