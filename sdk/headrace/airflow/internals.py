"""All that Headrace uses of Airflow's internals, which is why its minor version is pinned.

Airflow's task runner talks to a supervisor through one object, `SUPERVISOR_COMMS`. Here that is
a `_Supervisor`, which passes each request to `request_routing`.
"""

import copy
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import msgspec
import structlog
from airflow import __version__, settings
from airflow.sdk import DAG, plugins_manager, serde, timezone
from airflow.sdk._shared.module_loading import accepts_context as accepts_context
from airflow.sdk._shared.secrets_masker import _secrets_masker
from airflow.sdk.api.datamodels import _generated as models
from airflow.sdk.definitions import asset, xcom_arg
from airflow.sdk.definitions._internal.contextmanager import DagContext
from airflow.sdk.execution_time import comms, context, supervisor, task_runner
from pydantic import TypeAdapter

from headrace.airflow import logs, request_routing
from headrace.airflow.errors import NO_DATABASE
from headrace_model.errors import UsageError

RETURN_KEY = "return_value"  # of the XCom that holds a task's result
SKIP_KEY = "skipmixin_key"  # of the XCom that tells the scheduler which tasks to skip
LINK_PREFIX = "_link_"  # of the XComs that hold links for Airflow's web pages
FAIL_METHOD = "__fail__"  # a deferred operator that resumes here fails
VIRTUALENV_OPERATOR = "_BasePythonVirtualenvOperator"
PARAMS_CLASS = "ParamsDict"
SUPERVISOR_FD = "__AIRFLOW_SUPERVISOR_FD"  # the variable that names a child process's socket
_CONNECTION = comms.ConnectionResult.model_fields
CONNECTION_FIELDS = {field.alias or name for name, field in _CONNECTION.items()} - {"type"}
trigger_task_instance = models.TaskInstance  # the smaller form that a trigger is given
serialize, deserialize = serde.serialize, serde.deserialize


class Outcome(NamedTuple):
    state: str
    message: Any  # the request in which Airflow reports that state
    error: BaseException | None


@cache
def _request_types() -> Any:
    return TypeAdapter[Any](comms.ToSupervisor)


class _Supervisor:
    def send(self, msg: Any) -> Any:
        response = request_routing.handle(msg)
        return response and getattr(comms, response.type)(**response.fields)

    async def asend(self, msg: Any) -> Any:
        return self.send(msg)


def reply_to(data: bytes) -> tuple[bytes, bool]:
    """The reply to another process's frame, and whether to send a log's descriptor with it."""
    frame = msgspec.msgpack.decode(data, type=comms._RequestFrame)
    if frame.body["type"] == "ResendLoggingFD":
        return comms._ResponseFrame(frame.id, comms.SentFDs(fds=[]).model_dump()).as_bytes(), True
    try:
        response = _Supervisor().send(_request_types().validate_python(frame.body))
        reply = comms._ResponseFrame(frame.id, response and response.model_dump(by_alias=True))
    except Exception as error:  # it is raised again over there
        failure = comms.ErrorResponse(detail={"message": str(error)})
        reply = comms._ResponseFrame(frame.id, error=failure.model_dump())
    return reply.as_bytes(), False


class TaskInstance(task_runner.RuntimeTaskInstance):  # type: ignore[misc]
    def get_relevant_upstream_map_indexes(self, upstream: Any, *_: Any, **__: Any) -> int | None:
        """Mapped groups do not nest, so this needs no count of instances."""
        own = group_of(self.task.dag.task_dict[self.task_id])
        return self.map_index if group_of(upstream) is own else None


def task_instance(kind: Any, task: Any, run: Mapping[str, Any], root: Path, **fields: Any) -> Any:
    """`fields` are those of a task instance and of its run context."""
    given = {name: fields[name] for name in fields.keys() & models.TIRunContext.model_fields.keys()}
    return kind.model_construct(
        **{name: fields[name] for name in fields.keys() & kind.model_fields.keys()},
        task=task,
        bundle_instance=SimpleNamespace(name="headrace", version=None, path=root),
        _ti_context_from_server=models.TIRunContext(dag_run=models.DagRun(**run), **given),
        state=task_runner.TaskInstanceState.RUNNING,
    )


def run(instance: Any) -> Outcome:
    """Render, execute, push XComs and call back, all by Airflow's own code."""
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        values = instance.get_template_context()
        state, message, error = task_runner.run(instance, values, _log)
        values["exception"] = error
        # Links are only for Airflow's web pages.
        object.__setattr__(instance.task, "operator_extra_links", ())
        task_runner.finalize(instance, state, values, _log, error)
        return Outcome(state.value, message, error)
    finally:
        signal.signal(signal.SIGTERM, on_term)
        context.get_previous_dagrun_success.cache_clear()


def group_of(task: Any) -> Any:
    """The mapped group that a task is in, or None."""
    return task.get_closest_mapped_task_group()


def class_of(task: Any) -> type:
    return task.operator_class if task.is_mapped else type(task)


def is_a(task: Any, class_name: str) -> bool:
    """By name, as to import the class would be slow."""
    return any(each.__name__ == class_name for each in class_of(task).__mro__)


def fields_of(task: Any) -> Any:
    """The dict that holds a task's arguments. For a mapped task, those that are not expanded."""
    return task.partial_kwargs if task.is_mapped else vars(task)


def if_set(value: Any, otherwise: Any = None) -> Any:
    return otherwise if value is xcom_arg.NOTSET else value


def copy_of(task: Any) -> Any:
    """A shallow copy, whose `fields_of` is its own."""
    own = copy.copy(task)
    if task.is_mapped:
        own.partial_kwargs = dict(task.partial_kwargs)
    return own


def expansion_of(mapped: Any) -> Any:
    """What a task or group is expanded over: a dict of lists, a list of dicts, or an XComArg."""
    is_group = hasattr(mapped, "children")
    expansion = mapped._expand_input if is_group else mapped._get_specified_expand_input()
    return expansion.value


def parts_of(reference: Any) -> tuple[Any, Any]:
    """An XComArg as ("task", its task), or as "sum", "min" or "max" of its parts' lengths."""
    match reference:
        case xcom_arg.MapXComArg():
            return parts_of(reference.arg)
        case xcom_arg.ConcatXComArg():
            return "sum", reference.args
        case xcom_arg.ZipXComArg():
            return "min" if reference.fillvalue is xcom_arg.NOTSET else "max", reference.args
    return "task", reference.operator


def tuple_as_list(xcom: Any) -> Any:
    is_tuple = isinstance(xcom, dict) and xcom.get("__classname__") == "builtins.tuple"
    return xcom["__data__"] if is_tuple else xcom


def is_asset(value: Any) -> bool:
    """An asset or a reference to one, but not an alias."""
    return isinstance(value, asset.Asset | asset.AssetRef)


def timetable_type(timetable: Any) -> str | None:
    """The name of a built-in type, which Airflow has in two packages. None for a custom one."""
    kind = type(timetable)
    is_own = kind.__module__.startswith(("airflow.sdk.", "airflow.timetables."))
    return kind.__name__ if is_own else None


def timed_part(timetable: Any) -> Any:
    return timetable.timetable if timetable_type(timetable) == "AssetOrTimeSchedule" else timetable


def timetable_field(timetable: Any, name: str) -> Any:
    """It is private in one of those packages."""
    return getattr(timetable, name, None) or getattr(timetable, f"_{name}", None)


@contextmanager
def collecting_dags(on_create: Callable[[Any], None]) -> Iterator[list[Any]]:
    """Gives the DAGs that `with` and @dag register. `on_create` sees each new DAG and task."""
    dags: list[Any] = []
    original_init, original_add = DAG.__attrs_post_init__, DAG.add_task

    def make(dag: Any) -> None:
        on_create(dag)
        original_init(dag)

    def add(dag: Any, task: Any) -> None:
        on_create(task)
        original_add(dag, task)

    DAG.__attrs_post_init__, DAG.add_task = make, add
    DagContext.current_autoregister_module_name = __name__
    try:
        yield dags
        dags += [dag for dag, _ in DagContext.autoregistered_dags]
    finally:
        DAG.__attrs_post_init__, DAG.add_task = original_init, original_add
        DagContext.current_autoregister_module_name = None
        DagContext.autoregistered_dags.clear()


def prepare_dag(dag: Any) -> None:
    """What Airflow does to a DAG between importing it and running it."""
    dag.validate()
    dag.check_cycle()
    dag.resolve_template_files()
    settings.dag_policy(dag)
    for task in dag.tasks:
        settings.task_policy(task)
    task_runner._register_deserialization_allowed_classes(dag, _log)


def core_timetable(dag: Any) -> Any:
    """The form that can work out dates."""
    from airflow.serialization.encoders import coerce_to_core_timetable

    return coerce_to_core_timetable(dag.timetable)


def manual_interval(dag: Any, moment: datetime) -> tuple[datetime, datetime]:
    timetable = timed_part(dag.timetable)
    timetable = core_timetable(dag) if timetable_type(timetable) else timetable
    start, end = timetable.infer_manual_data_interval(run_after=timezone.coerce_datetime(moment))
    return start, end


def scheduled_runs(
    timetable: Any, start: datetime | None, end: datetime | None, after: Any = None
) -> Iterator[Any]:
    """Each DagRunInfo that a timetable gives as it catches up, from the DagRun `after` if any."""
    from airflow.serialization.encoders import coerce_to_core_timetable
    from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction

    timetable = coerce_to_core_timetable(timetable) if timetable_type(timetable) else timetable
    bounds, last = TimeRestriction(*map(timezone.coerce_datetime, (start, end)), True), None
    if after:
        times = after.run_after, after.data_interval_start, after.data_interval_end
        due, *interval = map(timezone.coerce_datetime, times)
        last = DagRunInfo(due, DataInterval(*interval), None, None)
    while last := timetable.next_dagrun_info_v2(last_dagrun_info=last, restriction=bounds):
        yield last


def date_before(timetable: Any, moment: datetime) -> datetime | None:
    """Only a timetable that builds on a cron expression or a timedelta can look back."""
    look_back = getattr(timetable, "_get_prev", None)
    return look_back(timezone.coerce_datetime(moment)) if look_back else None


def partition_of_tick(dag: Any, tick: datetime) -> tuple[str, datetime]:
    date, key = core_timetable(dag)._get_partition_info(timezone.coerce_datetime(tick))
    return key, date


def zone_of(holder: Any) -> str:
    """The name of a timetable's or a partition mapper's time zone."""
    name = str(getattr(zone := timetable_field(holder, "timezone"), "name", zone))
    return "UTC" if name == "+00:00" else name


def in_utc(moment: datetime) -> datetime:
    """One with no zone is in Airflow's default."""
    return datetime.fromtimestamp(timezone.coerce_datetime(moment).timestamp(), UTC)


def fixed_time_of(deadline_reference: Any) -> datetime:
    return in_utc(deadline_reference._datetime)


def send_failure_email(instance: Any, values: Any) -> None:
    task_runner._send_error_email_notification(
        instance.task, instance, values, values["exception"], _log
    )


def use_dags_folder(folder: Path) -> None:
    settings.DAGS_FOLDER = str(folder)


def use_plugins(folder: Path) -> None:
    """Uses the project's plug-ins, unless the folder in Airflow's configuration exists."""
    is_wanted = folder.is_dir() and not os.path.isdir(_CONFIGURED_PLUGINS)
    if (wanted := str(folder) if is_wanted else _CONFIGURED_PLUGINS) != settings.PLUGINS_FOLDER:
        settings.PLUGINS_FOLDER = wanted
        plugins_manager._get_plugins.cache_clear()
        plugins_manager.integrate_macros_plugins.cache_clear()
        task_runner.get_listener_manager.cache_clear()


def mask(fields: Mapping[str, Any]) -> None:
    """Masks the values whose names Airflow takes to be sensitive."""
    _secrets_masker().add_mask(dict(fields))


def looks_sensitive(data: Any) -> bool:
    """Whether Airflow would hide any of it, as it does what is under a name such as `password`."""
    return bool(_secrets_masker().redact(data) != data)


def masked_values() -> list[str]:
    """All that Airflow has judged to be secret. It keeps them as patterns."""
    return [re.sub(r"(?s)\\(.)", r"\1", pattern) for pattern in [*_secrets_masker().patterns]]


def warm_up() -> None:
    """Import what nearly every DAG file and task does."""
    from airflow.providers.standard.operators import bash, empty  # noqa: F401
    from airflow.sdk import task

    task.python  # noqa: B018
    plugins_manager.integrate_macros_plugins()
    task_runner.get_listener_manager()


def _defer_for_child_run(request: Any, *_: Any) -> tuple[Any, Any]:
    """Replaces Airflow's handler, which would hold a slot while it waits for the run."""
    message = SimpleNamespace(**vars(request), type="TriggerDagRun")
    return message, task_runner.TaskInstanceState.DEFERRED


def _template_environment(dag: Any, original: Any = DAG.get_template_env, **options: Any) -> Any:
    """Drops a template file's byte-order mark, which would end up in the query or script."""
    environment = original(dag, **options)
    if getattr(environment.loader, "encoding", None) == "utf-8":
        environment.loader.encoding = "utf-8-sig"
    return environment


class _NoSession:
    def __init__(self) -> NoReturn:
        raise UsageError(NO_DATABASE)

    @staticmethod
    def remove() -> None: ...


def _start() -> None:
    if not __version__.startswith("3.3."):
        raise ImportError(f"Headrace needs Airflow 3.3, and this is {__version__}")
    logs.configure()
    task_runner.SUPERVISOR_COMMS = _Supervisor()
    task_runner._handle_trigger_dag_run = _defer_for_child_run
    # They are only for Airflow's pages, and would double the time of a short task.
    task_runner._serialize_rendered_fields = lambda task: {}
    DAG.get_template_env = _template_environment
    settings.configure_vars()
    supervisor.block_orm_access()
    settings.Session = settings.NonScopedSession = _NoSession
    settings.prepare_syspath_for_config_and_plugins()
    settings.load_policy_plugins(settings.get_policy_plugin_manager())
    settings.import_local_settings()
    settings._configure_secrets_masker()


_start()
_CONFIGURED_PLUGINS = settings.PLUGINS_FOLDER
_log = structlog.get_logger(logs.RUNNER)
