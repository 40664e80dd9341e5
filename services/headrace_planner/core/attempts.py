"""Sends a task or a wait out, and decides what its answer means: an end, a retry or a poll."""

from datetime import datetime, timedelta

import msgspec

from headrace_events.messages.attempts import (
    Attempt,
    AttemptStarted,
    Outcome,
    Result,
    TaskReady,
    TaskWithdrawn,
    ValuesGiven,
    ValuesWanted,
)
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import WaitAnswered
from headrace_model.address import Address
from headrace_model.durations import describe_duration
from headrace_model.errors import BadValue, suggest
from headrace_model.graph import callback_id
from headrace_model.policy import DEFAULT_QUEUE, Policy
from headrace_model.spec import CallbackEvent, ChildRun, Task
from headrace_model.states import TaskState
from headrace_planner.core import waits
from headrace_planner.core.inputs import work_for
from headrace_planner.core.run_context import Turn
from headrace_planner.core.work_items import Dispatch, GiveUp

MARKED = "It was marked so by hand."
_decode_emits = msgspec.json.Decoder(tuple[AssetUpdate, ...]).decode


def begin(turn: Turn, address: Address) -> None:
    if not isinstance(turn.place(address).node.body, Task):
        _start_clock(turn, address)
    dispatch(turn, address)


def _start_clock(turn: Turn, address: Address) -> None:
    """A sensor's starts with its first poll, so that a lack of slots cannot time it out."""
    patience = turn.place(address).node.policy.give_up_after
    if patience and not turn.instance(address).is_timed:
        turn.update(address, is_timed=True)
        turn.do_at(turn.step.now + patience, GiveUp, address)


def give_up(turn: Turn, address: Address) -> None:
    if turn.instance(address).is_out and isinstance(waits.wait_of(turn, address), Task):
        turn.update(address, is_overdue=True)  # the poll that is under way has the last word
    else:
        withdraw(turn, address, TaskState.TIMED_OUT)


def dispatch(turn: Turn, address: Address, error: str | None = None) -> None:
    place, instance = turn.place(address), turn.instance(address)
    if turn.stopping_as and not place.is_callback:
        return withdraw(turn, address, turn.stopping_as)
    instance = turn.update(
        address,
        dispatches=instance.dispatches + 1,
        attempts=instance.attempts + (not instance.is_polling),
        is_out=True,
        started_at=turn.step.now if place.node.policy.retries.from_start else None,
    )
    body, policy = instance.child or place.node.body, place.node.policy
    try:
        if not isinstance(body, Task):
            turn.move(address, TaskState.WAITING, waits.begin(turn, address))
            return None
        work = work_for(turn, address, error)
    except BadValue as problem:
        return conclude(turn, address, Result(Outcome.FAILED, error=str(problem), retryable=False))
    turn.step.emit(
        TaskReady(
            attempt=_attempt(turn, address),
            task=turn.graph.label(address),
            number=instance.attempts,
            bundle=turn.run.request.release.bundle,
            work=work,
            queue=policy.queue,
            priority=policy.priority,
            pool=policy.pool.name if policy.pool else None,
            pool_slots=policy.pool.slots if policy.pool else 0,
            timeout=policy.timeout.total_seconds() if policy.timeout else None,
            isolated=policy.isolated,
            background=turn.run.request.backfill is not None,
            limits=policy.limits,
        )
    )
    # A sensor shows as waiting through all its polls, or history would grow with each.
    if not instance.is_polling:
        turn.move(address, TaskState.QUEUED, _needs(policy))
    return None


def _needs(policy: Policy) -> str | None:
    queue = f"a runner on the queue {policy.queue}" if policy.queue != DEFAULT_QUEUE else None
    pool = f"a slot of the pool {policy.pool.name}" if policy.pool else None
    return f"for {' and '.join(filter(None, (queue, pool)))}" if queue or pool else None


def is_current(turn: Turn, address: Address, dispatch: int) -> bool:
    instance = turn.instance(address)
    return instance.is_out and instance.dispatches == dispatch


def note_start(turn: Turn, started: AttemptStarted) -> None:
    address = started.attempt.address
    _start_clock(turn, address)
    if (instance := turn.instance(address)).started_at:
        turn.update(address, started_at=started.time)
    if instance.state is TaskState.QUEUED:
        turn.move(address, TaskState.RUNNING, f"on {started.runner}", started.time)


def conclude(turn: Turn, address: Address, result: Result, time: datetime | None = None) -> None:
    """Act on the answer to the current dispatch."""
    instance = turn.update(address, is_out=False, child=None)
    if result.outcome is Outcome.SUCCEEDED:
        emits = _decode_emits(turn.step.unpack(result.emits)) if result.emits else ()
        _stop_clock(turn, address)
        turn.end(
            address,
            TaskState.SUCCESS,
            time=time,
            emits=emits,
            result=result.result,
            values=result.values,
            chosen=result.chosen,
            error=result.error,
        )
    elif result.outcome is Outcome.SKIPPED:
        _stop_clock(turn, address)
        turn.end(address, TaskState.SKIPPED, result.error, time, error=None)
    elif instance.withdrawn_as or instance.is_overdue:
        _end_withdrawn(turn, address, instance.withdrawn_as or TaskState.TIMED_OUT)
    elif result.outcome is Outcome.RESCHEDULED and result.result:
        child = msgspec.json.decode(turn.step.unpack(result.result), type=ChildRun)
        turn.update(address, child=child, is_polling=True)
        dispatch(turn, address)
    elif result.outcome is Outcome.RESCHEDULED:
        _start_clock(turn, address)
        interval = timedelta(seconds=result.again_after or 0)
        turn.do_at(turn.step.now + interval, Dispatch, address)
        if not instance.is_polling:
            reason = f"polls every {describe_duration(interval)}"
            turn.move(address, TaskState.WAITING, reason, time, is_polling=True)
    elif result.outcome is Outcome.LOST and instance.is_idle:
        turn.do_at(turn.step.now, Dispatch, address)
        if not instance.is_polling:
            turn.move(address, TaskState.WAITING, "polls again", time, is_polling=True)
    else:
        turn.update(address, is_idle=False)
        _retry_or_fail(turn, address, result, time)


def on_answer(turn: Turn, address: Address, answer: WaitAnswered) -> None:
    """A wait ends with its answer. A task that has asked for a run is given it to judge."""
    if turn.instance(address).child is None:
        result = waits.result_of_answer(waits.wait_of(turn, address), answer)
        return conclude(turn, address, result)
    ended = answer.state, answer.detail, answer.other_run_id
    instance = turn.update(address, is_out=False, child=None, child_ended=ended, is_idle=True)
    if instance.withdrawn_as:
        return _end_withdrawn(turn, address, instance.withdrawn_as)
    return dispatch(turn, address)


def _retry_or_fail(turn: Turn, address: Address, result: Result, time: datetime | None) -> None:
    retries, instance = turn.place(address).node.policy.retries, turn.instance(address)
    attempts = instance.attempts - instance.attempts_before
    timed_out = result.outcome is Outcome.TIMED_OUT
    if attempts > retries.count or not result.retryable or (timed_out and not retries.on_timeout):
        _stop_clock(turn, address)
        state = TaskState.TIMED_OUT if timed_out else TaskState.FAILED
        turn.end(address, state, time=time, error=result.error, values=result.values)
        return
    if result.again_after is None:
        delay = retries.delay_after(attempts, seed=turn.key(address))
        if instance.started_at:
            delay = max(instance.started_at + delay - turn.step.now, timedelta(0))
    else:
        delay = timedelta(seconds=result.again_after)
    due = turn.step.now + delay
    turn.do_at(due, Dispatch, address)
    reason = f"retry {attempts} of {retries.count} in {describe_duration(delay)}"
    turn.move(address, TaskState.WAITING, reason, time, due, error=result.error, is_polling=False)
    call_back(turn, address, "on_retry", result.error, instance.attempts)


def withdraw(turn: Turn, address: Address, as_state: TaskState) -> None:
    """End an instance early. One with a process or a child run ends once that is gone."""
    instance = turn.instance(address)
    if instance.state.ended or instance.withdrawn_as:
        return
    turn.update(address, withdrawn_as=as_state)
    if instance.is_out and isinstance(waits.wait_of(turn, address), Task):
        turn.step.emit(TaskWithdrawn(_attempt(turn, address)))
    elif not instance.is_out or waits.withdraw(turn, address):
        turn.call_off(Dispatch, address)
        _end_withdrawn(turn, address, as_state)


def _end_withdrawn(turn: Turn, address: Address, state: TaskState) -> None:
    _stop_clock(turn, address)
    if state in (TaskState.SUCCESS, TaskState.SKIPPED):
        turn.end(address, state, MARKED, emits=None, is_out=False, error=None)
        return
    if turn.run.ruling and turn.stopping_as:
        why = turn.run.ruling.reason
    else:
        patience = turn.place(address).node.policy.give_up_after or timedelta(0)
        why = f"Gave up waiting after {describe_duration(patience)}."
    error = why if state.is_failure else turn.instance(address).error
    turn.end(address, state, None if state.is_failure else why, is_out=False, error=error)


def _stop_clock(turn: Turn, address: Address) -> None:
    if turn.place(address).node.policy.give_up_after:
        turn.call_off(GiveUp, address)


def call_back(
    turn: Turn, address: Address, event: CallbackEvent, error: str | None, *attempt: int
) -> None:
    """Run a callback as a hidden task, if there is one. Each retry's has an index of its own."""
    callback = Address(callback_id(address.node, event), (*address.indexes, *attempt))
    if callback.node in turn.graph.places:
        turn.update_run(callbacks=turn.run.callbacks + 1)
        dispatch(turn, callback, error)


def give_values(turn: Turn, wanted: ValuesWanted) -> None:
    """Answer `context().get`, only from tasks that have ended in any order of events."""
    reader = wanted.attempt.address
    readable = {
        turn.graph.places[node].node.name: node for node in turn.graph.ended_before(reader.node)
    }
    # Inside a group, its own tasks may be named without the group's prefix.
    groups = turn.place(reader).node.name.split(".")[:-1]
    names = [".".join([*groups[:depth], wanted.task]) for depth in range(len(groups), -1, -1)]
    if node := next((readable[name] for name in names if name in readable), None):
        source = turn.instance(turn.graph.seen_from(reader, node))
        turn.step.emit(ValuesGiven(wanted.runner, wanted.request, source.state, source.values))
    else:
        error = (
            f"{wanted.task!r} is not a task that is certain to end before this one starts, so "
            f"reading it would depend on timing. Add an edge from it. "
            f"{suggest(wanted.task, readable) if readable else ''}"
        ).rstrip()
        turn.step.emit(ValuesGiven(wanted.runner, wanted.request, TaskState.PENDING, error=error))


def _attempt(turn: Turn, address: Address) -> Attempt:
    return Attempt(turn.workflow, turn.run_id, *address, turn.instance(address).dispatches)
