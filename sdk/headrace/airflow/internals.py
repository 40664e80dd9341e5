"""All that Headrace uses of Airflow's internals, which is why its minor version is pinned.

Airflow's task runner talks to a supervisor through one object, `SUPERVISOR_COMMS`. Here that is
a `_Supervisor`, which hands each request to `answers`.
"""

import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import msgspec
import structlog
from airflow import __version__, settings
from airflow.sdk import DAG, plugins_manager, serde
from airflow.sdk._shared.secrets_masker import _secrets_masker
from airflow.sdk.api.datamodels import _generated as models
from airflow.sdk.definitions import asset, xcom_arg
from airflow.sdk.definitions._internal.contextmanager import DagContext
from airflow.sdk.execution_time import comms, context, supervisor, task_runner
from pydantic import TypeAdapter

from headrace.airflow import logs, request_routing
from headrace.airflow.load.unsupported import NO_DATABASE
from headrace_model.errors import UsageError

NOTSET = xcom_arg.NOTSET
PlainXComArg, MapXComArg = xcom_arg.PlainXComArg, xcom_arg.MapXComArg
ZipXComArg, ConcatXComArg = xcom_arg.ZipXComArg, xcom_arg.ConcatXComArg
AssetRef, AssetNameRef = asset.AssetRef, asset.AssetNameRef
BareTaskInstance = models.TaskInstance  # what a trigger is told of its task
serialize, deserialize = serde.serialize, serde.deserialize


class Outcome(NamedTuple):
    state: str
    message: Any  # the request in which Airflow reports that state
    error: BaseException | None


class _Supervisor:
    def send(self, msg: Any) -> Any:
        answer = request_routing.answer(msg)
        return answer and getattr(comms, answer.type)(**answer.fields)

    async def asend(self, msg: Any) -> Any:
        return self.send(msg)


def reply_to(data: bytes) -> tuple[bytes, bool]:
    """To a frame from another process, and whether the reply is to carry a log's descriptor."""
    frame = msgspec.msgpack.decode(data, type=comms._RequestFrame)
    if frame.body["type"] == "ResendLoggingFD":
        return comms._ResponseFrame(frame.id, comms.SentFDs(fds=[]).model_dump()).as_bytes(), True
    try:
        answer = _Supervisor().send(_requests().validate_python(frame.body))
        reply = comms._ResponseFrame(frame.id, answer and answer.model_dump(by_alias=True))
    except Exception as error:  # it is raised again over there
        refusal = comms.ErrorResponse(detail={"message": str(error)})
        reply = comms._ResponseFrame(frame.id, error=refusal.model_dump())
    return reply.as_bytes(), False


@cache
def _requests() -> Any:
    return TypeAdapter[Any](comms.ToSupervisor)


class _TaskInstance(task_runner.RuntimeTaskInstance):  # type: ignore[misc]
    def get_relevant_upstream_map_indexes(self, upstream: Any, *_: Any, **__: Any) -> int | None:
        """Mapped groups do not nest, so this needs no count of instances."""
        group = upstream.get_closest_mapped_task_group()
        own = self.task.dag.task_dict[self.task_id].get_closest_mapped_task_group()
        return self.map_index if group is own else None


def task_instance(task: Any, run: Mapping[str, Any], root: Path, **fields: Any) -> Any:
    """`fields` are those of a task instance and of its run context."""
    told = {name: fields[name] for name in fields.keys() & models.TIRunContext.model_fields.keys()}
    return _TaskInstance.model_construct(
        **{name: fields[name] for name in fields.keys() & _TaskInstance.model_fields.keys()},
        task=task,
        bundle_instance=SimpleNamespace(name="headrace", version=None, path=root),
        _ti_context_from_server=models.TIRunContext(dag_run=models.DagRun(**run), **told),
        state=task_runner.TaskInstanceState.RUNNING,
    )


def run(instance: Any) -> Outcome:
    """Render, execute, push XComs and call back, all by Airflow's own code."""
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        values = instance.get_template_context()
        state, message, error = task_runner.run(instance, values, _log)
        values["exception"] = error
        # A link leads to Airflow's web pages, or is shown only there.
        object.__setattr__(instance.task, "operator_extra_links", ())
        task_runner.finalize(instance, state, values, _log, error)
        return Outcome(state.value, message, error)
    finally:
        signal.signal(signal.SIGTERM, on_term)
        context.get_previous_dagrun_success.cache_clear()


def expansion_of(mapped: Any) -> Any:
    """What a task or group is expanded over: a dict of lists, a list of dicts, or an XComArg."""
    is_group = hasattr(mapped, "children")
    expansion = mapped._expand_input if is_group else mapped._get_specified_expand_input()
    return expansion.value


@contextmanager
def collecting(note: Callable[[Any], None]) -> Iterator[list[Any]]:
    """Gives the DAGs that `with` and @dag register. `note` sees each DAG and task as it is made."""
    dags: list[Any] = []
    made, added = DAG.__attrs_post_init__, DAG.add_task

    def make(dag: Any) -> None:
        note(dag)
        made(dag)

    def add(dag: Any, task: Any) -> None:
        note(task)
        added(dag, task)

    DAG.__attrs_post_init__, DAG.add_task = make, add
    DagContext.current_autoregister_module_name = __name__
    try:
        yield dags
        dags += [dag for dag, _ in DagContext.autoregistered_dags]
    finally:
        DAG.__attrs_post_init__, DAG.add_task = made, added
        DagContext.current_autoregister_module_name = None
        DagContext.autoregistered_dags.clear()


def admit(dag: Any) -> None:
    """What Airflow does to a DAG between importing it and running it."""
    dag.validate()
    dag.check_cycle()
    dag.resolve_template_files()
    settings.dag_policy(dag)
    for task in dag.tasks:
        settings.task_policy(task)
    task_runner._register_deserialization_allowed_classes(dag, _log)


def manual_interval(dag: Any, moment: datetime) -> tuple[datetime, datetime]:
    from airflow.sdk.timezone import coerce_datetime
    from airflow.serialization.encoders import coerce_to_core_timetable

    timetable = coerce_to_core_timetable(dag.timetable)
    start, end = timetable.infer_manual_data_interval(run_after=coerce_datetime(moment))
    return start, end


def send_failure_email(instance: Any, values: Any) -> None:
    task_runner._send_error_email_notification(
        instance.task, instance, values, values["exception"], _log
    )


def use_plugins(folder: Path) -> None:
    """A project's own, unless the folder that Airflow is configured with exists."""
    is_wanted = folder.is_dir() and not os.path.isdir(_CONFIGURED_PLUGINS)
    if (wanted := str(folder) if is_wanted else _CONFIGURED_PLUGINS) != settings.PLUGINS_FOLDER:
        settings.PLUGINS_FOLDER = wanted
        plugins_manager._get_plugins.cache_clear()
        plugins_manager.integrate_macros_plugins.cache_clear()
        task_runner.get_listener_manager.cache_clear()


def mask(fields: Mapping[str, Any]) -> None:
    """Those whose names Airflow takes to be sensitive."""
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


def _leave_the_child_to_us(request: Any, *_: Any) -> tuple[Any, Any]:
    """In place of Airflow's, which would wait for the run while it holds a slot."""
    message = SimpleNamespace(**vars(request), type="TriggerDagRun")
    return message, task_runner.TaskInstanceState.DEFERRED


def _template_environment(dag: Any, usual: Any = DAG.get_template_env, **options: Any) -> Any:
    """A byte-order mark would end up in the query or the script."""
    environment = usual(dag, **options)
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
    task_runner._handle_trigger_dag_run = _leave_the_child_to_us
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
