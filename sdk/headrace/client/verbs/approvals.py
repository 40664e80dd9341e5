"""Approvals: seeing what a run asks of a person, and answering."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from headrace.client.audit import request_fields
from headrace.client.http.routes import Sent
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace.client.verbs.arguments import Label, Params, params_as_json
from headrace.history.documents import WaitingApproval
from headrace.history.runs import RunFilter, Runs
from headrace_events.messages.operations import AnswerApproval
from headrace_model.approvals import FOR_APPROVAL, check_answer
from headrace_model.errors import UsageError, suggest
from headrace_model.params import parse_params

Choice = Annotated[str | Sequence[str] | None, Sent(str | list[str] | None)]


class Approved(Struct):
    task: str


class ApprovalVerbs(VerbGroup):
    @verb("GET", "/runs/{run}/approvals", operation="list_approvals", paged=True)
    async def approvals(self, run: str) -> list[WaitingApproval]:
        """The approvals that a run waits for, with their choices and parameters."""
        status = await self._bus.find_run(run)
        _, history = await self._bus.connect()
        return await history.runs.approvals(status.run_id)

    @composite
    async def parse_approval_params(
        self, run: str, task: str | None, texts: Mapping[str, str]
    ) -> dict[str, Any]:
        """Read an approval's parameters that were typed as text, each by its declared type."""
        if not (waiting := await self.approvals(run)):
            return dict(texts)  # `approve` refuses them, and can name a child run that waits
        return parse_params(_named(waiting, task).approval.params, texts)

    @verb("POST", "/runs/{run}/approve", role="operator", answer=Approved)
    async def approve(
        self,
        run: str,
        task: Label | None = None,
        *,
        reject: bool = False,
        comment: str | None = None,
        choice: Choice = None,
        params: Params = None,
    ) -> str:
        """Answer an approval, and give its name. `task` may be left out if only one waits.

        An answer that does not fit its choices and parameters is refused, and it goes on waiting.
        """
        status = await self._bus.find_run(run)
        if not (approvals := await self.approvals(status.run_id)):
            _, history = await self._bus.connect()
            raise UsageError(_describe_no_approval(history.runs, status.run_id))
        waiting = _named(approvals, task)
        choices = (choice,) if isinstance(choice, str) else tuple(choice or ())
        given = params_as_json(params).decode()
        # The planner checks it too, but may not be running to say so.
        check_answer(waiting.approval, not reject, choices, msgspec.json.decode(given))
        fields, comment = request_fields(status.workflow), comment and comment[:1000]
        await self._bus.ask(
            AnswerApproval(
                *fields, status.run_id, waiting.task, not reject, comment, choices, given
            )
        )
        return waiting.task


def _describe_no_approval(runs: Runs, run: str) -> str:
    asking = runs.statuses(RunFilter(waiting_for=FOR_APPROVAL))
    if not (children := [each for each in reversed(asking) if each.parent_run_id == run]):
        return f"Run {run} is not waiting for an approval."
    first = children[0]
    count = f" Child runs that wait for one: {len(children):,}." if len(children) > 1 else ""
    return (
        f"Run {run} is not waiting for an approval, but its child run {first.run_id} of "
        f"{first.workflow} is.{count} "
        f"Run: headrace approve {first.run_id}"
    )


def _named(waiting: list[WaitingApproval], task: str | None) -> WaitingApproval:
    by_name = {each.task: each for each in waiting}
    if (task := task or (waiting[0].task if len(waiting) == 1 else "")) not in by_name:
        raise UsageError(f"Name an approval that is waiting. {suggest(task, by_name)}")
    return by_name[task]
