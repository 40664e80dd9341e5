"""`PostgresOperator` and its like, each made on first use from its row in `spellings`."""

from functools import cache
from inspect import Parameter, Signature
from typing import Any

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

from headrace.airflow.v2.spellings import SQL_OPERATORS


@cache
def __getattr__(name: str) -> Any:
    if name not in SQL_OPERATORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _, database, hook_arguments = SQL_OPERATORS[name]
    connection = f"{database}_conn_id"
    defaults = {connection: f"{database}_default"} | dict.fromkeys(hook_arguments)

    def init(self: Any, **named: Any) -> None:
        own = {argument: named.pop(argument, default) for argument, default in defaults.items()}
        conn_id = named.pop("conn_id", None) or own[connection]
        for_hook = {argument: own[argument] for argument in hook_arguments if own[argument]}
        if settings := for_hook.pop("runtime_parameters", None):
            for_hook["options"] = " ".join(f"-c {key}={value}" for key, value in settings.items())
        named["hook_params"] = for_hook | (named.get("hook_params") or {})
        if "database" in hook_arguments:  # or default_args would give it, and it be a schema
            named["database"] = None
        super(kind, self).__init__(conn_id=conn_id, **named)
        setattr(self, connection, conn_id)

    # Airflow gives a constructor those of `default_args` that its signature names.
    named = (Parameter(each, Parameter.KEYWORD_ONLY, default=defaults[each]) for each in defaults)
    vars(init)["__signature__"] = Signature([*named, Parameter("kwargs", Parameter.VAR_KEYWORD)])
    members: dict[str, Any] = {"__init__": init, "__module__": __name__}
    if name == "SnowflakeOperator":
        members["_process_output"] = _rows_as_dicts
    kind: Any = type(name, (SQLExecuteQueryOperator,), members)
    return kind


def _rows_as_dicts(self: Any, results: list[Any], descriptions: list[Any]) -> list[Any]:
    return [
        [dict(zip((column[0] for column in columns), row, strict=True)) for row in rows]
        for rows, columns in zip(results, descriptions, strict=True)
    ]
