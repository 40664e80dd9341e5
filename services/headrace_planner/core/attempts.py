"""Dispatches a task or a wait, and turns its result into an end, a retry or a poll."""

from datetime import datetime, timedelta

import msgspec

from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    Outcome,
    Result,
    Start,
    TaskReady,
    TaskWithdrawn,
)
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import WaitAnswered
from headrace_model.address import Address
from headrace_model.approvals import Answer
from headrace_model.durations import describe_duration
from headrace_model.errors import BadValue
from headrace_model.graph import callback_id
from headrace_model.policy import DEFAULT_QUEUE, Policy
from headrace_model.spec import Approval, CallbackEvent, ChildRun, Task
from headrace_model.states import MARKED, TaskState
from headrace_planner.core import approvals, event_waits, result_cache, successors, waits
from headrace_planner.core.inputs import work_for
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import Instance
from headrace_planner.core.work_items import Dispatch, GiveUp

_decode_emits = msgspec.json.Decoder(tuple[AssetUpdate, ...]).decode
_decode_wait = msgspec.json.Decoder(ChildRun | Approval).decode


def begin(ctx: RunContext, address: Address) -> None:
    if not isinstance(ctx.node(address).body, Task):
        _start_give_up_timer(ctx, address)
    dispatch(ctx, address)


def _start_give_up_timer(ctx: RunContext, address: Address) -> None:
    """For a sensor it starts at its first poll, so that a lack of slots cannot time it out."""
    limit = ctx.node(address).policy.give_up_after
    if limit and not ctx.instance(address).has_give_up_timer:
        ctx.update(address, has_give_up_timer=True)
        ctx.set_timer(ctx.step.now + limit, GiveUp, address)


def give_up(ctx: RunContext, address: Address) -> None:
    if ctx.instance(address).awaited:
        if result := event_waits.on_time_up(ctx, address):
            on_result(ctx, address, result)
    elif ctx.instance(address).is_in_flight and isinstance(ctx.body(address), Task):
        ctx.update(address, is_overdue=True)  # the running poll may still succeed
    else:
        withdraw(ctx, address, TaskState.TIMED_OUT)


def dispatch(ctx: RunContext, address: Address, error: str | None = None) -> None:
    """`error` is for a callback: what went wrong."""
    info = ctx.node_info(address)
    if ctx.stopping_as and not info.is_callback:
        return withdraw(ctx, address, ctx.stopping_as)
    instance = _count_dispatch(ctx, address, is_successor=False)
    body, policy = ctx.body(address), info.node.policy
    try:
        if not isinstance(body, Task):
            shown = approvals.to_show(ctx, body) if isinstance(body, Approval) else None
            ctx.set_state(address, TaskState.WAITING, waits.begin(ctx, address), shown=shown)
            return None
        work = work_for(ctx, address, error)
    except BadValue as problem:
        return on_result(ctx, address, Result(Outcome.FAILED, error=str(problem), retryable=False))
    ctx.step.emit(
        TaskReady(
            attempt=_attempt(ctx, address),
            task=ctx.graph.label(address),
            number=instance.attempts,
            bundle=ctx.run.request.release.bundle,
            work=work,
            queue=policy.queue,
            priority=policy.priority,
            background=ctx.run.request.backfill is not None,
            limits=policy.limits,
            policy=msgspec.json.encode(policy).decode(),
            key=ctx.run.request.key,
            is_shared=policy.shared,
            successors=successors.to_send(ctx, address),
        )
    )
    # A sensor shows as waiting through all its polls, or history would grow with each.
    if not instance.is_polling:
        ctx.set_state(address, TaskState.QUEUED, _queued_reason(policy))
    return None


def _count_dispatch(ctx: RunContext, address: Address, *, is_successor: bool) -> Instance:
    instance = ctx.instance(address)
    return ctx.update(
        address,
        dispatches=instance.dispatches + 1,
        attempts=instance.attempts + (not instance.is_polling),
        is_in_flight=True,
        is_successor=is_successor,
        started_at=ctx.step.steady if ctx.node(address).policy.retries.from_start else None,
    )


def _queued_reason(policy: Policy) -> str | None:
    needs = [f"a runner on the queue {policy.queue}"] if policy.queue != DEFAULT_QUEUE else []
    needs += [
        f"{'its turn in' if limit.rate else 'a slot of'} the pool {limit.name}"
        for limit in policy.limits
        if not limit.per_run
    ]
    return f"for {' and '.join(needs)}" if needs else None


def is_current(ctx: RunContext, address: Address, dispatch: int) -> bool:
    instance = ctx.instance(address)
    return instance.is_in_flight and instance.dispatches == dispatch


def on_ended(ctx: RunContext, ended: AttemptEnded) -> None:
    address = ended.attempt.address
    if is_current(ctx, address, ended.attempt.dispatch):
        if ended.start:
            on_started(ctx, address, ended.start)
        on_result(ctx, address, ended.result, ended.time)
        if ended.goes_on:
            _take_as_dispatched(ctx, successors.next_of(ctx, address), ended.time)
    # The dispatcher knows an assignment only by its first attempt.
    elif ended.result.outcome is Outcome.LOST and (
        successor := successors.in_flight_after(ctx, ended.attempt)
    ):
        on_result(ctx, successor, ended.result, ended.time)


def _take_as_dispatched(ctx: RunContext, address: Address, time: datetime) -> None:
    """Even in a run that is stopping, as its code may be running, and must end first."""
    _count_dispatch(ctx, address, is_successor=True)
    ctx.set_state(address, TaskState.QUEUED, _queued_reason(ctx.node(address).policy), time)
    if ctx.stopping_as:
        withdraw(ctx, address, ctx.stopping_as)


def on_successor_returned(ctx: RunContext, first: Attempt) -> None:
    """It never began, so it is dispatched again at no cost."""
    if address := successors.in_flight_after(ctx, first):
        instance = ctx.update(address, is_in_flight=False, attempts=0)
        if instance.withdrawn_as:
            _end_withdrawn(ctx, address, instance.withdrawn_as)
        else:
            dispatch(ctx, address)


def on_started(ctx: RunContext, address: Address, started: Start) -> None:
    _start_give_up_timer(ctx, address)
    if (instance := ctx.instance(address)).started_at:
        ctx.update(address, started_at=started.time)
    if instance.state is TaskState.QUEUED:
        ctx.set_state(address, TaskState.RUNNING, f"on {started.runner}", started.time)


def on_result(
    ctx: RunContext, address: Address, result: Result, time: datetime | None = None
) -> None:
    """Act on the result of the current dispatch."""
    instance = ctx.update(address, is_in_flight=False, own_wait=None)
    if result.outcome is Outcome.SUCCEEDED:
        emits = _decode_emits(ctx.step.unpack(result.emits)) if result.emits else ()
        ctx.end(
            address,
            TaskState.SUCCESS,
            result_cache.on_success(ctx, address, result) if instance.cache_use else None,
            time=time,
            emits=emits,
            result=result.result,
            values=result.values,
            chosen=result.chosen,
            error=result.error,
        )
    elif result.outcome is Outcome.SKIPPED:
        ctx.end(address, TaskState.SKIPPED, result.error, time, error=None, values=result.values)
    elif instance.withdrawn_as or instance.is_overdue:
        _end_withdrawn(ctx, address, instance.withdrawn_as or TaskState.TIMED_OUT)
    elif result.wait:  # Airflow only
        ctx.update(address, own_wait=_decode_wait(ctx.step.unpack(result.wait)), is_polling=True)
        dispatch(ctx, address)
    elif result.outcome is Outcome.RESCHEDULED:
        _start_give_up_timer(ctx, address)
        interval = timedelta(seconds=result.again_after or 0)
        ctx.set_timer(ctx.step.now + interval, Dispatch, address)
        if not instance.is_polling:
            reason = f"polls every {describe_duration(interval)}"
            ctx.set_state(address, TaskState.WAITING, reason, time, is_polling=True)
    elif result.outcome is Outcome.LOST and instance.is_idle:
        ctx.set_timer(ctx.step.now, Dispatch, address)
        if not instance.is_polling:
            ctx.set_state(address, TaskState.WAITING, "polls again", time, is_polling=True)
    else:
        ctx.update(address, is_idle=False)
        _retry_or_fail(ctx, address, result, time)


def on_wait_answered(ctx: RunContext, address: Address, answer: WaitAnswered) -> None:
    """End a wait on another run, or give the answer to the Airflow task that started it."""
    if (instance := ctx.instance(address)).own_wait is None:
        result = waits.result_of_answer(ctx.body(address), answer)
        return on_result(ctx, address, result)
    end = answer.state, answer.detail, answer.other_run_id
    ctx.update(address, is_in_flight=False, own_wait=None, child_run_end=end, is_idle=True)
    if instance.withdrawn_as:
        return _end_withdrawn(ctx, address, instance.withdrawn_as)
    return dispatch(ctx, address)


def on_approval_answered(
    ctx: RunContext, address: Address, approval: Approval, answer: Answer
) -> None:
    if ctx.instance(address).own_wait:
        _resume_with(ctx, address, answer)
    else:
        on_result(ctx, address, approvals.result_of(ctx, approval, answer))


def on_time_passed(ctx: RunContext, address: Address) -> None:
    """End a sleep, or the time in which an Airflow task's approval could be answered."""
    if isinstance(body := ctx.body(address), Approval):
        approvals.close(ctx, address, body)
        _resume_with(ctx, address, None)
    else:
        on_result(ctx, address, Result(Outcome.SUCCEEDED))


def _resume_with(ctx: RunContext, address: Address, answer: Answer | None) -> None:
    """Give the answer, or the lack of one, to the Airflow task that asked."""
    ctx.update(address, is_in_flight=False, own_wait=None, answer=answer, is_idle=True)
    reason = f"for a slot, as {answer.by if answer else 'nobody'} has answered"
    ctx.set_state(address, TaskState.WAITING, reason, id_suffix=".answered")
    dispatch(ctx, address)


def _retry_or_fail(
    ctx: RunContext, address: Address, result: Result, time: datetime | None
) -> None:
    retries, instance = ctx.node(address).policy.retries, ctx.instance(address)
    attempts = instance.attempts - instance.attempts_before
    timed_out = result.outcome is Outcome.TIMED_OUT
    if attempts > retries.count or not result.retryable or (timed_out and not retries.on_timeout):
        state = TaskState.TIMED_OUT if timed_out else TaskState.FAILED
        ctx.end(address, state, time=time, error=result.error, values=result.values)
        return
    if result.again_after is None:
        delay = retries.delay_after(attempts, seed=ctx.key(address))
        if instance.started_at:
            delay = max(instance.started_at + delay - ctx.step.steady, timedelta(0))
    else:
        delay = timedelta(seconds=result.again_after)
    due = ctx.step.now + delay
    ctx.set_timer(due, Dispatch, address)
    reason = f"retry {attempts} of {retries.count} in {describe_duration(delay)}"
    ctx.set_state(
        address, TaskState.WAITING, reason, time, due, error=result.error, is_polling=False
    )
    run_callback(ctx, address, "on_retry", result.error, instance.attempts)


def withdraw(ctx: RunContext, address: Address, as_state: TaskState) -> None:
    """End an instance early. One with a process or a child run ends once that is gone."""
    instance = ctx.instance(address)
    if instance.state.ended or instance.withdrawn_as:
        return
    ctx.update(address, withdrawn_as=as_state)
    if instance.is_in_flight and isinstance(ctx.body(address), Task):
        ctx.step.emit(TaskWithdrawn(_attempt(ctx, address)))
    elif not instance.is_in_flight or waits.withdraw(ctx, address):
        ctx.cancel_timer(Dispatch, address)
        _end_withdrawn(ctx, address, as_state)


def _end_withdrawn(ctx: RunContext, address: Address, state: TaskState) -> None:
    if state.is_ok:
        ctx.end(address, state, MARKED, emits=None, is_in_flight=False, error=None)
        return
    if ctx.run.outcome and ctx.stopping_as:
        why = ctx.run.outcome.reason
    else:
        limit = ctx.node(address).policy.give_up_after or timedelta(0)
        why = f"Gave up waiting after {describe_duration(limit)}."
    error = why if state.is_failure else ctx.instance(address).error
    ctx.end(address, state, None if state.is_failure else why, is_in_flight=False, error=error)


def run_callback(
    ctx: RunContext, address: Address, event: CallbackEvent, error: str | None, *attempt: int
) -> None:
    """Run a callback as a hidden task, if there is one. Each retry's has an index of its own."""
    callback = Address(callback_id(address.node, event), (*address.indexes, *attempt))
    if callback.node in ctx.graph.nodes:
        ctx.update_run(callbacks=ctx.run.callbacks + 1)
        dispatch(ctx, callback, error)


def _attempt(ctx: RunContext, address: Address) -> Attempt:
    return Attempt(ctx.workflow, ctx.run_id, *address, ctx.instance(address).dispatches)
