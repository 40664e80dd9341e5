"""Asks a person, and takes the first valid answer."""

import msgspec

from headrace_events.messages.attempts import Outcome, Result
from headrace_events.messages.operations import AnswerApproval
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import ApprovalGiven
from headrace_model.address import Address
from headrace_model.approvals import FOR_APPROVAL, Answer, check_answer
from headrace_model.errors import BadValue
from headrace_model.spec import Approval
from headrace_model.values import APPROVAL
from headrace_planner.core.run_context import RunContext
from headrace_planner.core.state import APPROVALS
from headrace_planner.core.work_items import EndSleep


def ask(ctx: RunContext, address: Address, approval: Approval) -> str:
    ctx.step.put(APPROVALS, _key(ctx, ctx.graph.label(address)), address)
    if approval.answer_within is not None:
        ctx.set_timer(ctx.step.now + approval.answer_within, EndSleep, address)
    return FOR_APPROVAL + approval.question


def to_show(ctx: RunContext, approval: Approval) -> Payload | None:
    """The values of its waiting status, from which clients learn what an answer needs."""
    if approval == Approval(approval.question):
        return None
    return ctx.step.pack(msgspec.json.encode({APPROVAL: approval}))


def close(ctx: RunContext, address: Address, approval: Approval) -> None:
    ctx.step.delete(APPROVALS, _key(ctx, ctx.graph.label(address)))
    if approval.answer_within is not None:
        ctx.cancel_timer(EndSleep, address)


def take(
    ctx: RunContext, given: AnswerApproval | ApprovalGiven
) -> tuple[Address, Approval, Answer] | None:
    """An answer that is refused changes nothing, so the task goes on waiting."""
    address = ctx.step.get(APPROVALS, _key(ctx, given.task))
    if address is None:
        if isinstance(given, ApprovalGiven):  # nobody waits for a reply to it
            return None
        raise BadValue(f"{given.task} of run {ctx.run_id} no longer waits for an answer.")
    approval = ctx.body(address)
    assert isinstance(approval, Approval)
    if approval.assignees and given.by.removeprefix("token ") not in approval.assignees:
        raise BadValue(
            f"{given.task} is assigned to {' or '.join(approval.assignees)}, and you are "
            f"{given.by}. Answer as a user, or with a token, of such a name."
        )
    if isinstance(given, AnswerApproval):
        params = msgspec.json.decode(given.params)
        filled = check_answer(approval, given.approved, given.choices, params)
        detail = f"{given.task}: {', '.join(filled[0])}" if filled[0] else given.task
        ctx.step.audit(given, "approve" if given.approved else "reject", ctx.run_id, detail)
        ctx.step.reply(given)
    else:
        filled = check_answer(approval, given.approved, (), {})
    close(ctx, address, approval)
    return address, approval, Answer(given.by, ctx.step.now, given.approved, given.comment, *filled)


def result_of(ctx: RunContext, approval: Approval, answer: Answer) -> Result:
    if not answer.approved:
        return Result(Outcome.FAILED, error=answer.rejection, retryable=False)
    result: dict[str, object] = {"by": answer.by, "comment": answer.comment}
    if approval.choices:
        result["choice"] = answer.choices if approval.multiple else answer.choices[0]
    if approval.params:
        result["params"] = answer.params
    return Result(Outcome.SUCCEEDED, ctx.step.pack(msgspec.json.encode(result)))


def _key(ctx: RunContext, task: str) -> str:
    return f"{ctx.run_id}/{task}"
