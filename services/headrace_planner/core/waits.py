"""Nodes that wait on a run, a person, an event or the clock. None of them holds a slot."""

import msgspec
from msgspec.structs import replace

from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import RunRequest, WaitAnswered, Waiter
from headrace_events.messages.trigger_inbox import FindPartner, StartChild, StopChild
from headrace_model import limits
from headrace_model.address import Address
from headrace_model.bindings import Dict
from headrace_model.names import derive_id
from headrace_model.spec import Approval, Body, ChildRun, EventWait, PartnerRun, Sleep
from headrace_model.states import TaskState
from headrace_model.values import to_json
from headrace_planner.core import approvals, event_waits
from headrace_planner.core.inputs import Evaluator
from headrace_planner.core.outlets import zone_of
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.work_items import EndSleep


def begin(ctx: RunContext, address: Address) -> str:
    """Ask for whatever the node waits on, and say what that is."""
    request = ctx.run.request
    match body := ctx.body(address):
        case ChildRun(workflow, params, wait, logical_time):
            values = Evaluator(ctx, address).value(Dict(params))
            child = StartChild(
                workflow,
                run_id=_child_id(ctx, address),
                parent=_waiter(ctx, address),
                parent_waits=wait,
                waiting_workflows=(*request.waiting_workflows, ctx.workflow) if wait else (),
                params=to_json(values, "The set of parameters", limits.PARAMS_BYTES).decode(),
                logical_time=logical_time or request.logical_time,
                partition=request.partition,
                backfill=request.backfill and replace(request.backfill, concurrency=None),
                key=request.key,
                timezone=zone_of(request, ctx.graph.workflow),
                period=request.period,
                dated_by=request.dated_by,
                outlets=request.outlets,
            )
            ctx.step.emit(child)
            return f"for run {child.run_id} of {workflow}"
        case PartnerRun(workflow, task):
            ctx.step.emit(_find_partner(ctx, address, body))
            what = f"{task} in the run" if task else "the run"
            return f"for {what} of {workflow} {_describe_partner(request)}"
        case Approval():
            return approvals.ask(ctx, address, body)
        case EventWait():
            return event_waits.begin(ctx, address, body)
        case Sleep(duration):
            end = ctx.step.now + duration
            ctx.set_timer(end, EndSleep, address)
            return f"until {end.isoformat(timespec='seconds')}"
    raise TypeError(f"{body} is not a wait")


def withdraw(ctx: RunContext, address: Address) -> bool:
    """Stop waiting. False if an answer is still to come: a child run has to stop first."""
    match ctx.body(address):
        case ChildRun(workflow, wait=True):
            reason = f"Its parent, run {ctx.run_id} of {ctx.workflow}, stopped waiting."
            ctx.step.emit(StopChild(workflow, _child_id(ctx, address), reason))
            return False
        case PartnerRun() as partner:
            ctx.step.emit(replace(_find_partner(ctx, address, partner), withdraw=True))
        case Approval() as approval:
            approvals.close(ctx, address, approval)
        case EventWait():
            event_waits.withdraw(ctx, address)
        case Sleep():
            ctx.cancel_timer(EndSleep, address)
    return True


def result_of_answer(wait: Body, answer: WaitAnswered) -> Result:
    if answer.state is TaskState.SUCCESS:
        return Result(Outcome.SUCCEEDED, _json({"run_id": answer.other_run_id}))
    must_run = isinstance(wait, ChildRun) and wait.fails_if_skipped
    is_skipped = answer.state is TaskState.SKIPPED and not must_run
    return Result(Outcome.SKIPPED if is_skipped else Outcome.FAILED, error=answer.detail)


def _find_partner(ctx: RunContext, address: Address, partner: PartnerRun) -> FindPartner:
    request, waiter = ctx.run.request, _waiter(ctx, address)
    find = FindPartner(partner.workflow, request.logical_time, waiter, partner.task)
    return replace(find, key=request.key, partition=request.partition)


def _describe_partner(request: RunRequest) -> str:
    at = f"at {request.logical_time.isoformat()}"
    labels = {"key": request.key, "partition": request.partition}
    named = [f"the {name} {label!r}" for name, label in labels.items() if label is not None]
    return f"with {' and '.join(named)}, or one with none {at}" if named else at


def _waiter(ctx: RunContext, address: Address) -> Waiter:
    return Waiter(ctx.workflow, ctx.run_id, *address, ctx.instance(address).dispatches)


def _child_id(ctx: RunContext, address: Address) -> str:
    return derive_id(ctx.key(address), ctx.instance(address).dispatches)


def _json(value: object) -> Payload:
    return Payload(msgspec.json.encode(value).decode())
