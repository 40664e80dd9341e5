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
from headrace_events.messages.operations import AnswerApproval
from headrace_model.approvals import check_answer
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
        waiting = _named(await self.approvals(run), run, task)
        return parse_params(waiting.approval.params, texts)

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
        waiting = _named(await self.approvals(status.run_id), status.run_id, task)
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


def _named(waiting: list[WaitingApproval], run: str, task: str | None) -> WaitingApproval:
    if not waiting:
        raise UsageError(f"Run {run} is not waiting for an approval.")
    by_name = {each.task: each for each in waiting}
    if (task := task or (waiting[0].task if len(waiting) == 1 else "")) not in by_name:
        raise UsageError(f"Name an approval that is waiting. {suggest(task, by_name)}")
    return by_name[task]
