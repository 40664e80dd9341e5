"""A deferred operator leaves its worker, and its trigger runs as Airflow's triggerer would run it.

The deferral passes between workers in the runner's memory. Unless it may hold a secret, it is
also saved with the planner, so that another runner can take over.
"""

import asyncio
import threading
import traceback
from concurrent.futures import Future
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from headrace.airflow import internals, request_routing
from headrace.airflow.api.saved_state import Deferral, encode_state
from headrace.airflow.api.server import Server
from headrace.airflow.load import importing
from headrace.airflow.run.early_end import ending_as
from headrace.airflow.secret_detection import may_hold_secret
from headrace.airflow.spec_names import DAGS_FOLDER, VERSION
from headrace.airflow.times import plain_time
from headrace.airflow.v2.dialect import written_for
from headrace.execution.call import Call, Completion
from headrace_events.messages.task_queries import SaveNotes
from headrace_events.messages.work import Checkpoint
from headrace_model.errors import BadValue
from headrace_model.states import TaskState

_SECONDS_FOR_ON_KILL = 30
_importing = threading.Lock()


def starts_deferred(task: Any) -> bool:
    return bool(not task.is_mapped and task.start_from_trigger and task.start_trigger_args)


def from_start_trigger(instance: Any) -> Deferral:
    """For an operator that never calls `execute`. Arguments in template fields are rendered."""
    task, values = instance.task, instance.get_template_context()
    given = task.start_trigger_args
    arguments = {
        name: task.render_template(value, values) if name in task.template_fields else value
        for name, value in (given.trigger_kwargs or {}).items()
    }
    return Deferral(
        given.next_method,
        internals.serialize(given.next_kwargs or {}),
        given.trigger_cls,
        internals.serialize(arguments),
        _deadline(given.timeout, instance),
    )


def from_request(message: Any, instance: Any) -> Deferral:
    return Deferral(
        message.next_method,
        message.next_kwargs or {},
        message.classpath,
        message.trigger_kwargs or {},
        _deadline(message.trigger_timeout, instance),
    )


def _deadline(timeout: timedelta | None, instance: Any) -> datetime | None:
    spans = (datetime.now(UTC), timeout), (instance.start_date, instance.task.execution_timeout)
    return plain_time(min((start + span for start, span in spans if span), default=None))


def hand_over(server: Server) -> Completion:
    saved, deferral = server.saved, server.saved.deferral
    assert deferral
    if (timeout := server.history.timeout) and saved.started_at:  # the runner times only workers
        end = plain_time(saved.started_at + timedelta(seconds=timeout))
        deferral.deadline = min(filter(None, (deferral.deadline, end)))
    reason = f"for its trigger, {str(deferral.trigger).rpartition('.')[2]}"
    if not _try_to_save(server, deferral, (TaskState.WAITING, reason)):
        deferral.is_private = True
        reason += ", which may hold a secret or is too large to store, and so stays on this runner"
        server.call.host.query(
            SaveNotes(saved.across_attempts(), status=(TaskState.WAITING, reason))
        )
    can_move, secrets = not deferral.is_private, tuple(internals.masked_values())
    return Completion(
        checkpoint=Checkpoint(encode_state(saved), can_move, deferral.seconds_left(), secrets)
    )


def _try_to_save(
    server: Server, deferral: Deferral, status: tuple[TaskState, str] | None = None
) -> bool:
    """Airflow would encrypt it, so it may hold secrets that Headrace does not know of."""
    if may_hold_secret([deferral.arguments, deferral.trigger_arguments]):
        return False
    try:
        server.save(is_idle=True, status=status)
    except BadValue:
        return False
    return True


def run_trigger(server: Server, stop: Future[bool]) -> Completion:
    request_routing.handle_in_this_thread(server.handle)
    saved, deferral = server.saved, server.saved.deferral
    assert deferral
    try:
        saved.deferral = asyncio.run(_run(_trigger_of(deferral, server), deferral, stop))
    except (Exception, asyncio.CancelledError) as error:
        lines = traceback.format_exception(error)
        saved.deferral = _failure(f"Trigger failure: {error!r}", traceback=lines)
    if not (stop.done() or deferral.is_private):
        _try_to_save(server, saved.deferral)  # or else another runner would start it again
    return Completion(checkpoint=Checkpoint(encode_state(saved)))


def _trigger_of(deferral: Deferral, server: Server) -> Any:
    assert deferral.trigger
    kind = _class_named(deferral.trigger, server.call)
    trigger = kind(**internals.deserialize(deferral.trigger_arguments))
    server.instance = trigger.task_instance = internals.trigger_task_instance(**server.identity())
    trigger.timeout_after = deferral.deadline
    return trigger


def _class_named(path: str, call: Call) -> Any:
    with _importing:
        root, folder = call.context.code_dir, call.task.config.get(DAGS_FOLDER, "")
        importing.set_up_imports(root, folder)
        with suppress(ImportError):
            return resolve_name(path)
        # It may be in the DAG's own file, which Python cannot always import by name.
        dialect = written_for(call.task.config.get(VERSION, 3))
        with dialect, importing.using_project_folders(root, folder):
            locations = importing.SourceLocations(root, folder)
            importing.import_dags(locations, Path(call.task.config["file"]))
        return resolve_name(path)


async def _run(trigger: Any, deferral: Deferral, stop: Future[bool]) -> Deferral:
    """Gives where the operator resumes. If the wait was ended early, that is unused."""
    if (seconds := deferral.seconds_left()) == 0:
        return _failure("Trigger timeout")
    firing = asyncio.create_task(_first_event(trigger))
    either: list[asyncio.Future[Any]] = [firing, asyncio.wrap_future(stop)]
    try:
        await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if firing.done():
            return _after_event(deferral, firing.result())
        firing.cancel()
        await asyncio.wait([firing])
        if stop.done() and stop.result():
            await _logging_errors(asyncio.wait_for(trigger.on_kill(), _SECONDS_FOR_ON_KILL))
        return _failure("Trigger timeout")
    finally:
        await _logging_errors(trigger.cleanup())


async def _first_event(trigger: Any) -> Any:
    try:
        async with aclosing(trigger.run()) as events:
            async for event in events:
                return event
    except SystemExit as exit:  # it would stop the loop before the clean-up
        raise RuntimeError(f"The trigger called exit({exit.code!r}).") from exit
    raise RuntimeError("The trigger ended with no event.")


async def _logging_errors(cleanup: Any) -> None:
    try:
        await cleanup
    except Exception:
        traceback.print_exc()


def _after_event(deferral: Deferral, event: Any) -> Deferral:
    if state := getattr(event, "task_instance_state", None):
        return ending_as(state.value, f"Its trigger ended it as {state.value}.", event.xcoms or {})
    arguments = deferral.arguments | {"event": internals.serialize(event.payload)}
    return Deferral(deferral.method, arguments)


def _failure(error: str, **more: Any) -> Deferral:
    return Deferral(internals.FAIL_METHOD, {"error": error, **more})
