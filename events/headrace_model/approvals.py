"""A person's answer to an approval, and the check of it against what was asked."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from headrace_model.errors import BadValue, suggest
from headrace_model.params import resolve_params
from headrace_model.spec import Approval
from headrace_model.values import APPROVAL

FOR_APPROVAL = "for approval: "  # starts the reason of a task that waits for one


class Answer(Struct, frozen=True, omit_defaults=True):
    by: str
    time: datetime
    approved: bool
    comment: str | None = None
    choices: tuple[str, ...] = ()
    params: dict[str, Any] = {}

    @property
    def rejection(self) -> str:
        return f"Rejected by {self.by}" + (f": {self.comment}" if self.comment else ".")


def asked_by(reason: str, values: Mapping[str, Any] | None) -> Approval:
    """What a waiting task asks. Its status has that among its values, unless it is a yes or no."""
    if values and APPROVAL in values:
        return msgspec.convert(values[APPROVAL], Approval)
    return Approval(reason.removeprefix(FOR_APPROVAL))


def check_answer(
    approval: Approval, approved: bool, choices: Sequence[str], params: Mapping[str, Any]
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The choices in the order in which they were offered, and the parameters with defaults."""
    if not approved:
        if choices or params:
            raise BadValue("A rejection takes only a comment: no choice, and no parameters.")
        return (), {}
    offered = ", ".join(map(repr, approval.choices))
    for choice in choices:
        if not offered:
            raise BadValue("The approval offers no choices. Approve or reject it.")
        if choice not in approval.choices:
            raise BadValue(f"{choice!r:.80} is not a choice. {suggest(choice, approval.choices)}")
    picked = set(choices)
    if offered and (not picked or (len(picked) > 1 and not approval.multiple)):
        raise BadValue(f"Choose {'one or more' if approval.multiple else 'one'} of {offered}.")
    values = msgspec.json.decode(resolve_params(approval.params, params, "The approval"))
    return tuple(each for each in approval.choices if each in picked), values
