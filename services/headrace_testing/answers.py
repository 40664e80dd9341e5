"""The answers that a test gives to approvals, in place of a person."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct

from headrace.client.verbs.arguments import params_as_json
from headrace_events.messages.operations import AnswerApproval
from headrace_events.messages.public import TaskStatus
from headrace_model.approvals import check_answer
from headrace_model.errors import BadValue, UsageError
from headrace_model.spec import Approval
from headrace_testing import runner

Answers: TypeAlias = Mapping[str, bool | Mapping[str, Any]]


class _Given(Struct, forbid_unknown_fields=True):
    """The arguments of the client's `approve`."""

    reject: bool = False
    comment: str | None = None
    choice: str | tuple[str, ...] = ()
    params: dict[str, Any] = {}


def answer_to(status: TaskStatus, approval: Approval, answers: Answers) -> AnswerApproval | None:
    names = (status.task, status.node.removesuffix("[]"))
    if (answer := next((answers[name] for name in names if name in answers), None)) is None:
        return None
    try:
        is_whole = isinstance(answer, Mapping)
        given = msgspec.convert(answer, _Given) if is_whole else _Given(reject=not answer)
        choices = (given.choice,) if isinstance(given.choice, str) else given.choice
        params = params_as_json(given.params).decode()
        check_answer(approval, not given.reject, choices, msgspec.json.decode(params))
        if approval.refusal:  # the task has had this answer already
            raise BadValue(approval.refusal)
    except (BadValue, msgspec.ValidationError) as problem:
        raise UsageError(
            f"The answer to {status.task!r} in `approve` is wrong. {problem}"
        ) from None
    by = next(iter(approval.assignees), runner.NAME)
    fields = (status.run_id, status.task, not given.reject, given.comment, choices, params)
    return AnswerApproval(status.id, status.workflow, by, *fields)
