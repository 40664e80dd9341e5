"""What is remembered of a run until it ends: which tasks failed, and what was reported."""

from msgspec import Struct, field
from msgspec.structs import replace

from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.processor.step import Step, Table
from headrace_model.states import TaskState
from headrace_notifier.core.notification import FailedAttempt

_MOST_FAILURES = 100


class Failure(Struct, frozen=True):
    attempt: FailedAttempt
    state: TaskState
    indexes: tuple[int, ...]
    within: tuple[str, ...]
    repairs: int


class TrackedRun(Struct, frozen=True):
    failures: dict[str, Failure] = {}  # one for each node, however many items it has
    reported: frozenset[str] = field(default=frozenset(), name="told")


_RUNS = Table("run", TrackedRun)


def record_failure(step: Step, status: TaskStatus) -> None:
    """Of a map's items the lowest is kept, as that is the one which the map's error names."""
    run, key = _tracked(step, status.run_id), f"{status.repairs}/{status.node}"
    known = run.failures.get(key)
    if status.indexes < known.indexes if known else len(run.failures) < _MOST_FAILURES:
        attempt = FailedAttempt(status.task, status.attempts)
        failure = Failure(attempt, status.state, status.indexes, status.within, status.repairs)
        step.put(_RUNS, status.run_id, replace(run, failures=run.failures | {key: failure}))


def is_first(step: Step, run_id: str, subject: str) -> bool:
    """True once in a run for each subject."""
    run = _tracked(step, run_id)
    if subject in run.reported:
        return False
    step.put(_RUNS, run_id, replace(run, reported=run.reported | {subject}))
    return True


def failed_attempt_of_task(step: Step, status: TaskStatus) -> FailedAttempt:
    """The task itself, or for a map or loop the task that failed inside it."""
    inner = _innermost(_failures(step, status), status.task)
    return inner or FailedAttempt(status.task, status.attempts)


def failed_attempt_of_run(step: Step, status: RunStatus) -> FailedAttempt | None:
    """The task that the run's reason names, as others may have been allowed to fail.

    A run that was stopped for its own timeout names none, and blames one that was cut short.
    """
    failures, reason = _failures(step, status), status.reason or ""
    outermost = [each for each in failures if not each.within]
    named = (
        each
        for each in outermost
        if reason.startswith((f"{each.attempt.task} failed", f"{each.attempt.task} timed out"))
    )
    cut_short = (each for each in outermost if each.state is TaskState.TIMED_OUT)
    if blamed := next(named, None) or next(cut_short, None):
        return _innermost(failures, blamed.attempt.task) or blamed.attempt
    return None


def is_tracked(step: Step, status: RunStatus) -> bool:
    return step.get(_RUNS, status.run_id) is not None


def is_any_tracked(step: Step) -> bool:
    return any(step.scan(_RUNS))


def forget(step: Step, ended: RunStatus) -> None:
    """After downtime, a repair's failures may have been read already. Those stay."""
    if run := step.get(_RUNS, ended.run_id):
        later = {key: each for key, each in run.failures.items() if each.repairs > ended.repairs}
        if later:
            step.put(_RUNS, ended.run_id, replace(run, failures=later))
        else:
            step.delete(_RUNS, ended.run_id)


def _tracked(step: Step, run_id: str) -> TrackedRun:
    return step.get(_RUNS, run_id) or TrackedRun()


def _failures(step: Step, status: RunStatus | TaskStatus) -> list[Failure]:
    failures = _tracked(step, status.run_id).failures.values()
    return [each for each in failures if each.repairs == status.repairs]


def _innermost(failures: list[Failure], task: str) -> FailedAttempt | None:
    inside = [each for each in failures if task in each.within]
    inside.sort(key=lambda each: (-len(each.within), each.indexes))
    return inside[0].attempt if inside else None
