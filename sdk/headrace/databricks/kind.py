"""The tasks of Databricks jobs that no other kind does in the same way."""

import re

from headrace.databricks.comparisons import compare
from headrace.execution.call import Call, Completion
from headrace.execution.context import Skip
from headrace.kinds.scripts.git_source import code_root, commit_of
from headrace_model.errors import BadValue

_JINJA = re.compile(r"\{[{%#]")


def execute(call: Call) -> Completion:
    config = call.task.config
    if config["step"] == "disabled":
        raise Skip("It is disabled, or follows a task that is.")
    if config["step"] == "commit":
        return Completion(commit_of(config["repository"], config["ref"]))
    return {"compare": _compare, "sql": _sql, "dbt": _dbt}[config["step"]](call)


def _compare(call: Call) -> Completion:
    left, op, right = call.input("left"), call.task.config["op"], call.input("right")
    holds = compare(left, op, right)
    print(f"{left!r:.200} {op} {right!r:.200} is {holds}")
    return Completion(holds, chosen=("true" if holds else "false",))


def _sql(call: Call) -> Completion:
    from headrace.kinds.scripts.databricks_sql import run_on_warehouse

    path, connection = call.task.config["path"], call.task.config["connection"]
    try:
        script = (code_root(call) / path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BadValue(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadValue(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return Completion(run_on_warehouse(connection, script, call.input("params"), path).first)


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
