"""The tasks of Databricks jobs that no other kind does in the same way."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from headrace.execution.call import Call, Completion
from headrace.execution.context import Skip
from headrace.kinds.scripts.git_source import code_root, commit_of
from headrace_model.errors import BadValue

_JINJA = re.compile(r"\{[{%#]")
# The operators of a condition_task. Two compare text, and the others numbers.
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "EQUAL_TO": operator.eq,
    "NOT_EQUAL": operator.ne,
    "GREATER_THAN": operator.gt,
    "GREATER_THAN_OR_EQUAL": operator.ge,
    "LESS_THAN": operator.lt,
    "LESS_THAN_OR_EQUAL": operator.le,
}


def execute(call: Call) -> Completion:
    config = call.task.config
    if config["step"] == "disabled":
        raise Skip("It is disabled, or follows a task that is.")
    if config["step"] == "commit":
        return Completion(commit_of(config["repository"], config["ref"]))
    return {"compare": _condition, "sql": _sql, "dbt": _dbt}[config["step"]](call)


def _condition(call: Call) -> Completion:
    left, op, right = call.input("left"), call.task.config["op"], call.input("right")
    holds = compare(left, op, right)
    print(f"{left!r:.200} {op} {right!r:.200} is {holds}")
    return Completion(holds, chosen=("true" if holds else "false",))


def compare(left: str, op: str, right: str) -> bool:
    if op in ("EQUAL_TO", "NOT_EQUAL"):
        return COMPARISONS[op](left, right)
    return COMPARISONS[op](_number(left, op), _number(right, op))


def _number(text: str, op: str) -> Decimal:
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    raise BadValue(f"{op} compares numbers, and {text!r:.60} is not one.")


def _sql(call: Call) -> Completion:
    from headrace.kinds.scripts.databricks_sql import run_on_warehouse
    from headrace.kinds.scripts.runtime import job_parameters

    path, connection = call.task.config["path"], call.task.config["connection"]
    try:
        script = (code_root(call) / path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadValue(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadValue(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    params = call.input("params") | job_parameters(call)
    return Completion(run_on_warehouse(connection, script, params, path).first)


def _dbt(call: Call) -> Completion:
    from headrace.kinds.dbt.task import run_dbt
    from headrace.kinds.scripts.runtime import job_variables

    config = call.task.config
    commands = [[_argument(**word) for word in words] for words in call.input("commands")]
    env = job_variables(call)
    call.context.code_dir = code_root(call)
    counts = run_dbt(commands, config["path"], config.get("profiles"), env=env)
    return Completion(counts)


def _argument(written: str, filled: str) -> str:
    is_option = filled.startswith("-") and not written.startswith("-")
    if filled != written and (is_option or _JINJA.search(filled)):
        raise BadValue(f"dbt would take the value {filled!r:.60} for an option or a template.")
    return filled
