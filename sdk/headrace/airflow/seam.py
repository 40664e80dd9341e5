"""Headrace's hold on the internals of Airflow's runner, which is why its minor version is pinned.

Airflow's task runner talks to a supervisor through one object, `SUPERVISOR_COMMS`. Here that is
a `Supervisor`, which hands each request to whoever is `serving`.
"""

import logging
import os
import re
import signal
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, Protocol
from uuid import UUID

import structlog
from airflow import __version__, settings
from airflow.sdk import DAG, BaseOperator, plugins_manager, serde
from airflow.sdk._shared.secrets_masker import _secrets_masker
from airflow.sdk.api.datamodels._generated import DagRun, TIRunContext
from airflow.sdk.definitions._internal.contextmanager import DagContext
from airflow.sdk.exceptions import AirflowException, AirflowSkipException
from airflow.sdk.execution_time import comms, context, supervisor, task_runner

from headrace_model.errors import UsageError

# The methods in which an operator resumes after a child run, or a trigger that ends its task.
CHILD_ENDED, TRIGGER_ENDED = "headrace_child_ended", "headrace_trigger_ended"
NO_DATABASE = (
    "Headrace has no Airflow database. Use XComs, Variables, Connections and the task's context, "
    "or headrace.Client for the history of runs."
)


class Answer(NamedTuple):
    """The name of one of Airflow's response types, and its fields."""

    type: str
    fields: Mapping[str, Any]


class Server(Protocol):
    def answer(self, request: Any) -> Answer | None: ...


class Outcome(NamedTuple):
    state: str
    message: Any  # the request in which Airflow reports that state
    error: BaseException | None


class Supervisor:
    server: Server | None = None

    def send(self, msg: Any) -> Any:
        if self.server is None:
            raise UsageError(f"Airflow's {msg.type} works only inside a running task.")
        answer = self.server.answer(msg)
        return answer and getattr(comms, answer.type)(**answer.fields)

    async def asend(self, msg: Any) -> Any:
        return self.send(msg)


@contextmanager
def serving(server: Server) -> Iterator[None]:
    outer, Supervisor.server = Supervisor.server, server
    try:
        yield
    finally:
        Supervisor.server = outer


class TaskInstance(task_runner.RuntimeTaskInstance):  # type: ignore[misc]
    def get_relevant_upstream_map_indexes(self, upstream: Any, *_: Any, **__: Any) -> int | None:
        """Mapped groups do not nest, so this needs no count of instances."""
        group = upstream.get_closest_mapped_task_group()
        own = self.task.dag.task_dict[self.task_id].get_closest_mapped_task_group()
        return self.map_index if group is own else None


def task_instance(task: Any, id: UUID, run: Mapping[str, Any], root: Path, **fields: Any) -> Any:
    """`fields` are those of a task instance and of its run context."""
    told = {name: fields[name] for name in fields.keys() & TIRunContext.model_fields.keys()}
    return TaskInstance.model_construct(
        **{name: fields[name] for name in fields.keys() & TaskInstance.model_fields.keys()},
        id=id,
        dag_version_id=id,
        dag_id=task.dag_id,
        task_id=task.task_id,
        run_id=run["run_id"],
        task=task,
        bundle_instance=SimpleNamespace(name="headrace", version=None, path=root),
        _ti_context_from_server=TIRunContext(dag_run=DagRun(**run), **told),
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


def masked_values() -> list[str]:
    """All that Airflow has judged to be secret. It keeps them as patterns."""
    return [re.sub(r"(?s)\\(.)", r"\1", pattern) for pattern in _secrets_masker().patterns]


serialize, deserialize = serde.serialize, serde.deserialize


def warm_up() -> None:
    """Import what nearly every DAG file and task does."""
    from airflow.providers.standard.operators import bash, empty  # noqa: F401
    from airflow.sdk import task

    task.python  # noqa: B018
    plugins_manager.integrate_macros_plugins()
    task_runner.get_listener_manager()


def _ask_for_child(request: Any, values: Any, instance: Any, log: Any) -> tuple[Any, Any]:
    """In place of Airflow's, which would wait for the run while it holds a slot."""
    server: Any = Supervisor.server
    server.trigger(request)
    return None, task_runner.TaskInstanceState.DEFERRED


def _child_ended(operator: Any, values: Any, **wanted: Any) -> None:
    server: Any = Supervisor.server
    server.judge_child(**wanted)


def _trigger_ended(operator: Any, values: Any, state: str, xcoms: dict[str, Any]) -> None:
    for key, value in xcoms.items():
        values["ti"].xcom_push(key, value)
    if state != "success":
        ending = AirflowSkipException if state == "skipped" else AirflowException
        raise ending(f"Its trigger ended it as {state}.")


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


def _logger(name: str = "airflow", *_: Any) -> logging.Logger:
    """An operator's or hook's is named after its whole module, which would fill each line."""
    return logging.getLogger(re.sub(r"^(airflow\.task)\..*\.", r"\1.", name))


def _as_record(logger: Any, level: str, event: MutableMapping[str, Any]) -> Any:
    message, failure = event.pop("event", ""), event.pop("exc_info", None)
    text = " ".join([str(message), *(f"{key}={value!r}" for key, value in event.items())])
    return (text,), {"exc_info": failure}


def _start() -> None:
    if not __version__.startswith("3.3."):
        raise ImportError(f"Headrace needs Airflow 3.3, and this is {__version__}")
    if not structlog.is_configured():  # Airflow's loggers then write through the standard library
        structlog.configure(
            processors=[
                structlog.stdlib.filter_by_level,
                structlog.stdlib.PositionalArgumentsFormatter(),
                _as_record,
            ],
            wrapper_class=structlog.stdlib.BoundLogger,
            logger_factory=_logger,
            cache_logger_on_first_use=True,
        )
    runner_log = logging.getLogger("airflow.runner")
    runner_log.setLevel(logging.WARNING)
    runner_log.addFilter(lambda record: record.msg != "Task failed with exception")  # we report it
    task_runner.SUPERVISOR_COMMS = Supervisor()
    task_runner._handle_trigger_dag_run = _ask_for_child
    # They are only for Airflow's pages, and would double the time of a short task.
    task_runner._serialize_rendered_fields = lambda task: {}
    DAG.get_template_env = _template_environment
    setattr(BaseOperator, CHILD_ENDED, _child_ended)
    setattr(BaseOperator, TRIGGER_ENDED, _trigger_ended)
    settings.configure_vars()
    supervisor.block_orm_access()
    settings.Session = settings.NonScopedSession = _NoSession
    settings.prepare_syspath_for_config_and_plugins()
    settings.load_policy_plugins(settings.get_policy_plugin_manager())
    settings.import_local_settings()
    settings._configure_secrets_masker()


_start()
_CONFIGURED_PLUGINS = settings.PLUGINS_FOLDER
_log = structlog.get_logger("airflow.runner")
