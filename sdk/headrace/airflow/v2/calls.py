"""Gives Airflow 3's classes and functions the arguments and behaviour that they had in 2."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial, wraps
from types import ModuleType
from typing import Any

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowRuntimeError

from headrace.airflow.v2 import spellings
from headrace.airflow.v2.imports import Adaptation
from headrace.airflow.v2.versions import is_v2_in_force

Renames = Mapping[str, str | None]


def adaptations() -> Iterator[tuple[str, Adaptation]]:
    tables: tuple[tuple[Mapping[str, Any], Callable[..., None]], ...] = (
        (spellings.RENAMED_ARGUMENTS, _take_old_arguments),
        (spellings.REDEFINED_ARGUMENTS, partial(_take_old_arguments, when=is_v2_in_force)),
        (spellings.MEMBERS, _add_members),
        (_METHODS, _add_members),
        (_BEHAVIOURS, _wrap),
    )
    for table, adapt in tables:
        for dotted, entry in table.items():
            module, _, name = dotted.rpartition(".")
            yield module, partial(adapt, name=name, entry=entry)


def translated(arguments: Mapping[str, Any], renames: Renames) -> dict[str, Any]:
    """As in Airflow 2, an old argument that has a value overrides the new one."""
    result = {name: value for name, value in arguments.items() if name not in renames}
    for old in arguments.keys() & renames.keys():
        if (new := renames[old]) and (arguments[old] is not None or new not in result):
            result[new] = arguments[old]
    for name, values in spellings.RENAMED_VALUES.items():
        if isinstance(value := result.get(name), str | bool):
            result[name] = values.get(value, value)
    if isinstance(retries := result.get("retries"), str) and retries.isdecimal():
        result["retries"] = int(retries)
    return result


def _take_old_arguments(
    module: ModuleType, name: str, entry: Renames, when: Callable[[], bool] = lambda: True
) -> None:
    if (kind := getattr(module, name, None)) is None:  # a provider may be of any version
        return
    original = kind.__init__

    @wraps(original)
    def init(self: Any, *arguments: Any, **named: Any) -> None:
        original(self, *arguments, **(translated(named, entry) if when() else named))

    # Airflow tells an operator's outermost constructor by this, and checks `partial` by that.
    init.__wrapped__ = getattr(original, "__wrapped__", original)
    if (known := vars(init).get("_BaseOperatorMeta__param_names")) is not None:
        known.update(entry.keys() - {"task_concurrency"})  # it would be read before it is renamed
    kind.__init__ = init


def _add_members(module: ModuleType, name: str, entry: Mapping[str, Any]) -> None:
    for member, value in entry.items():
        setattr(getattr(module, name), member, value)


def _wrap(module: ModuleType, name: str, entry: Callable[..., Any]) -> None:
    setattr(module, name, entry(getattr(module, name)))


def _exit_with_0_succeeds(execute: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        try:
            return execute(*arguments)
        except SystemExit as error:
            if error.code in (None, 0) and is_v2_in_force():
                return None
            raise

    return run


def _missing_is_key_error(variable: Any) -> Any:
    original = variable.get

    def get(key: str, *arguments: Any, **named: Any) -> Any:
        try:
            return original(key, *arguments, **named)
        except AirflowRuntimeError as error:
            if error.error.error.name == "VARIABLE_NOT_FOUND" and is_v2_in_force():
                raise KeyError(f"Variable {key} does not exist") from None
            raise

    variable.get = staticmethod(get)
    return variable


def _skipping_does_not_end_the_task(mixin: Any) -> Any:
    """So a branch has its choice as its result. The XCom that it pushes says what to skip."""
    end, skip = mixin._set_state_to_skipped, mixin.skip

    def skip_as_before(self: Any, *arguments: Any, **named: Any) -> None:
        if len(arguments) > 2 or named.keys() & {"dag_run", "execution_date"}:
            tasks = named["tasks"] if "tasks" in named else arguments[2]
            arguments, named = (get_current_context()["ti"], tasks), {}
        skip(self, *arguments, **named)

    def end_in_airflow_3(*arguments: Any) -> None:
        if not is_v2_in_force():
            end(*arguments)

    mixin.skip, mixin._set_state_to_skipped = skip_as_before, staticmethod(end_in_airflow_3)
    return mixin


def _xcom_push(context: Any, key: str, value: Any, execution_date: Any = None) -> None:
    context["ti"].xcom_push(key, value)


def _xcom_pull(context: Any, *arguments: Any, **named: Any) -> Any:
    return context["ti"].xcom_pull(*arguments, **named)


def _any_uri_is_valid(normalizer_of: Callable[[str], Any]) -> Callable[[str], Any]:
    """Airflow 2 only warns of a URI that lacks what its scheme asks for."""

    def normalize(uri: Any) -> Any:
        with suppress(ValueError):
            return normalizer(uri) if (normalizer := normalizer_of(uri.scheme)) else uri
        return uri

    return lambda scheme: normalize if is_v2_in_force() else normalizer_of(scheme)


_METHODS: dict[str, dict[str, Any]] = {
    "airflow.sdk.bases.operator.BaseOperator": {
        "xcom_push": staticmethod(_xcom_push),
        "xcom_pull": staticmethod(_xcom_pull),
    },
    "airflow.sdk.bases.hook.BaseHook": {
        "get_connections": classmethod(lambda hook, conn_id: [hook.get_connection(conn_id)]),
    },
    "airflow.sdk.definitions.connection.Connection": {
        "get_password": lambda connection: connection.password,
        "get_extra": lambda connection: connection.extra,
    },
}
_BEHAVIOURS = {
    "airflow.sdk.bases.skipmixin.SkipMixin": _skipping_does_not_end_the_task,
    "airflow.sdk.execution_time.task_runner._run_execute_callable": _exit_with_0_succeeds,
    "airflow.models.variable.Variable": _missing_is_key_error,
    "airflow.sdk.definitions.asset._get_uri_normalizer": _any_uri_is_valid,
}
