"""Executes one attempt in this process, and reports how it ended."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias, cast

import msgspec

from headrace.execution.call import Call, ClassifiedFailure, Code, Completion
from headrace.execution.context import Context, Fail, Retry, Skip, running
from headrace.execution.kind_registry import find_kind
from headrace.values.passing import give
from headrace_events.messages.attempts import Outcome
from headrace_events.messages.work import RunFacts, Work
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.spec import Task
from headrace_model.values import REPORTS, to_json
from headrace_runner.protocol import Finished, Reply, Request, Start
from headrace_runner.worker import debugger, tracebacks
from headrace_runner.worker.cached_call import CachedCall
from headrace_runner.worker.function_lookup import NeedsUnusedWorker
from headrace_runner.worker.supervisor_requests import SupervisedHost

FindCode: TypeAlias = Callable[[Path, str, str, Task], Code]  # by folder, workflow and node

# Made on import, so once in the fork server and not in each worker.
_decode_work = msgspec.json.Decoder(Work).decode
_decode_task = msgspec.json.Decoder(Task).decode
_decode_facts = msgspec.json.Decoder(RunFacts).decode
_path = lru_cache(maxsize=1)(Path)


def run_attempt(
    start: Start,
    ask: Callable[[Request], Reply],
    find_code: FindCode,
    catching: tuple[type[BaseException], ...] = (BaseException,),
    ended_early: Future[bool] | None = None,
    on_loaded: Callable[[], None] = lambda: None,
    on_return: Callable[[], None] = lambda: None,
) -> Finished:
    """With `ended_early`, run only the attempt's deferral, in a process that others share.

    `on_return` is called once a Python task's function has ended, while its context still works.
    """
    call = None
    try:
        call = prepare(start, ask, find_code, ended_early)
        execute = find_kind(call.task.kind).execute
        if start.reports_loaded:
            on_loaded()
        if ended_early:
            return completed(execute(call), call)
        if isinstance(call, CachedCall) and (reused := call.reuse()):
            return reused
        with running(context_for_task(call)):
            try:
                completion = execute(call)
            finally:
                if call.task.kind == "python":  # Airflow does not wait for an operator's threads
                    on_return()
            return completed(completion, call)
    except catching as error:
        return failed(error, start, call)


def prepare(
    start: Start,
    ask: Callable[[Request], Reply],
    find_code: FindCode,
    ended_early: Future[bool] | None = None,
) -> Call:
    """Load the attempt's code."""
    host = SupervisedHost(ask, start.scratch_dir, start.code_dir)
    attempt, code_dir, code = start.attempt, _path(start.code_dir), None
    work = _decode_work(start.work)
    task, facts = _decode_task(host.fetch(work.task)), _decode_facts(host.fetch(work.facts))
    find_kind(task.kind)  # before the project's folder, which may hide a module, is on the path
    if "function" in task.config:
        code = find_code(code_dir, attempt.workflow, attempt.node, task)
    context = Context(
        attempt.run_id,
        attempt.workflow,
        start.task,
        start.number,
        attempt.indexes,
        code_dir,
        work.error,
        facts,
        work.previous,
        host,
        code.types if code else None,
    )
    kind = CachedCall if work.is_cached else Call
    return kind(task, context, code, work, host, start.saved_state, ended_early)


def context_for_task(call: Call) -> Context:
    return cast(Context, call.watched) if isinstance(call, CachedCall) else call.context


def failed(error: BaseException, start: Start, call: Call | None) -> Finished:
    """How an attempt ends that has raised this. There is no `call` if it did not load."""
    code_dir = _path(start.code_dir)
    if isinstance(error, NeedsUnusedWorker):
        return Finished(Outcome.FAILED, needs_unused_worker=True)
    if isinstance(error, Skip):
        reason = tracebacks.printable(str(error)) or None
        return Finished(Outcome.SKIPPED, values=_reports_of(call), error=reason)
    cause = error.error if isinstance(error, ClassifiedFailure) else error
    if debugger.was_quit(cause):
        return Finished(Outcome.FAILED, error=debugger.why_quit(), retryable=False)
    if call and not isinstance(cause, Retry):
        debugger.inspect_failure(cause, call.context)
    if isinstance(error, ClassifiedFailure):
        parts = tracebacks.report(error.error, code_dir), error.advice
        return Finished(
            Outcome.FAILED,
            values=_reports_of(call),
            error=" ".join(filter(None, parts)),
            retryable=error.retryable,
            again_after=error.again_after,
        )
    # On Databricks, a task's values outlast its failure.
    values = call.context.values if call and call.task.config.get("is_of_a_job") else {}
    kept = msgspec.json.encode(values)
    wait = error.after if isinstance(error, Retry) else None
    return Finished(
        Outcome.FAILED,
        values=kept if values and len(kept) <= limits.VALUE_BYTES else _reports_of(call),
        error=tracebacks.report(error, code_dir),
        retryable=_is_retryable(error, call.code if call else None),
        again_after=None if wait is None else wait.total_seconds(),
    )


def _reports_of(call: Call | None) -> bytes | None:
    """Of its values, only these outlast an attempt that does not succeed."""
    reports = call and call.context.values.get(REPORTS)
    return msgspec.json.encode({REPORTS: reports}) if reports else None


def completed(completion: Completion, call: Call) -> Finished:
    context, code = call.context, call.code
    if completion.checkpoint:
        return Finished(Outcome.RESCHEDULED, checkpoint=completion.checkpoint)
    if completion.wait:
        return Finished(Outcome.RESCHEDULED, msgspec.json.encode(completion.wait))
    if completion.poll_again_after is not None:
        return Finished(Outcome.RESCHEDULED, again_after=completion.poll_again_after)
    values = _encoded(context.values, "The set of values")
    emits = _encoded(context.updates, "The set of emitted updates")
    place = ""
    if code and completion.result is not None:
        place = tracebacks.defined_at(code.function, context.code_dir)
    what = f"The result of {context.task!r}{place}"
    if code and call.task.kind == "python":
        result = give(completion.result, what, call.host, code.types).json
    else:
        result = to_json(completion.result, what)
    if isinstance(call, CachedCall):
        call.offer(completion.result)
    return Finished(
        Outcome.SUCCEEDED,
        result,
        values,
        completion.chosen,
        emits,
        completion.result_error,
        result_was_printed=completion.was_printed,
    )


def _encoded(collection: object, what: str) -> bytes | None:
    if not collection:
        return None
    json = msgspec.json.encode(collection)
    limits.require_size(what, len(json), limits.VALUE_BYTES)
    return json


def _is_retryable(error: BaseException, code: Code | None) -> bool:
    # Bad data would be just as bad next time, and the task's side effects would be repeated.
    if isinstance(error, Retry | Fail | BadValue):
        return isinstance(error, Retry)
    return code is None or code.retry_on is None or isinstance(error, code.retry_on)
