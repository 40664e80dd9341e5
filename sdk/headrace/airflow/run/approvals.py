"""What a human-in-the-loop operator asks. The planner waits for the answer, so no slot is held."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from airflow.sdk import Param
from airflow.sdk.exceptions import ParamValidationError
from msgspec import Struct
from msgspec.structs import replace

from headrace.airflow import internals
from headrace.airflow.api.saved_state import Deferral
from headrace.airflow.api.server import Server
from headrace.airflow.load.parameters import parameter_of
from headrace.airflow.run.early_end import ending_as
from headrace_model.approvals import Answer
from headrace_model.params import Parameter
from headrace_model.spec import Approval

AFTER_ANSWER = "headrace_answered"  # in place of a deferral's method
_TIMED_OUT = {"error": "Nobody answered within its response_timeout.", "error_type": "timeout"}


class _Request(Struct, frozen=True):
    """What is saved of Airflow's request, beside the approval that it became."""

    approval: Approval
    method: str
    arguments: dict[str, Any]
    yes: str  # the option that a yes stands for, if it has no choices
    no: str | None  # and a no. If there is none, a no fails the task
    defaults: list[str] | None
    values: dict[str, Any]
    schemas: dict[str, dict[str, Any]]
    users: list[dict[str, str]]


def plan(server: Server, task: Any, wait: Any) -> Deferral:
    asked = server.question
    params, users = asked.params or {}, [each.model_dump() for each in asked.assigned_users or ()]
    no = task.REJECT if internals.is_a(task, "ApprovalOperator") else None
    approval = Approval(
        asked.subject,
        choices=() if no or len(asked.options) == 1 else tuple(asked.options),
        multiple=bool(asked.multiple),
        params=tuple(_field(name, each) for name, each in params.items()),
        details=asked.body,
        preselected=tuple(asked.defaults or ()),
        assignees=tuple({it[key]: None for it in users for key in ("name", "id")}),
    )
    request = _Request(
        approval,
        wait.next_method,
        wait.next_kwargs or {},
        asked.options[0],
        no,
        asked.defaults,
        {name: internals.if_set(each["value"]) for name, each in params.items()},
        {name: each["schema"] for name, each in params.items()},
        users,
    )
    deadline = datetime.now(UTC) + wait.timeout if wait.timeout else None
    return Deferral(AFTER_ANSWER, msgspec.to_builtins(request), deadline=deadline)


def _field(name: str, param: dict[str, Any]) -> Parameter:
    field = parameter_of(name, param["value"], param["schema"])
    kind = "str" if field.type.kind == "any" else field.type.kind
    choices = tuple(each for each in param["schema"].get("enum", ()) if each is not None)
    return replace(field, type=replace(field.type, kind=kind, choices=choices))


def to_ask(deferral: Deferral) -> Approval:
    left = deferral.seconds_left()
    within = None if left is None else timedelta(seconds=left)
    return replace(_request_of(deferral).approval, answer_within=within)


def to_ask_again(deferral: Deferral | None, answer: Answer | None) -> Approval | None:
    """Only a worker can check a whole JSON schema. An answer that fails it costs no attempt."""
    if not (deferral and deferral.method == AFTER_ANSWER and answer and answer.approved):
        return None
    if (refusal := _problem(_request_of(deferral), answer.params)) is None:
        return None
    print(f"The answer of {answer.by} is refused. {refusal}")
    approval = to_ask(deferral)
    filled_in = tuple(replace(it, default=answer.params[it.name]) for it in approval.params)
    return replace(approval, refusal=refusal, preselected=answer.choices, params=filled_in)


def resumption(deferral: Deferral, answer: Answer | None) -> Deferral:
    """With the event that Airflow's API server or scheduler would give the operator."""
    request = _request_of(deferral)
    if answer is None:
        chosen, values, user = request.defaults, request.values, None
    else:
        name = answer.by.removeprefix("token ")
        known = (each for each in request.users if name in each.values())
        user = next(known, {"id": name, "name": name})
        if answer.approved:
            chosen, values = list(answer.choices or [request.yes]), answer.params
        elif request.no:
            is_valid = _problem(request, request.values) is None
            chosen, values = [request.no], request.values if is_valid else {}
        else:
            return ending_as("failed for good", answer.rejection, {})
    event = {
        "chosen_options": chosen,
        "params_input": values,
        "responded_at": answer.time.astimezone(UTC) if answer else datetime.now(UTC),
        "responded_by_user": user,
        "timedout": answer is None,
    }
    given = internals.serialize(_TIMED_OUT if chosen is None else event)
    return Deferral(request.method, request.arguments | {"event": given})


def _request_of(deferral: Deferral) -> _Request:
    return msgspec.convert(deferral.arguments, _Request)


def _problem(request: _Request, values: dict[str, Any]) -> str | None:
    for name, schema in request.schemas.items():
        try:
            Param(schema=schema).resolve(values[name])
        except ParamValidationError as error:
            return f"The parameter {name!r} is wrong: {str(error).splitlines()[0]:.300}."
    return None
