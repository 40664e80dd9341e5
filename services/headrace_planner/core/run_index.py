"""Finds a workflow's latest run for a key, a partition or a logical time."""

from datetime import datetime
from typing import NamedTuple

from headrace_events.messages.runs import RunRequest, WatchRun
from headrace_events.processor.step import Step
from headrace_planner.core.state import RUN_AT, RUNS, Run, digest, time_key


class Labels(NamedTuple):
    """What a run is for, beside its logical time."""

    key: str | None = None
    partition: str | None = None

    @classmethod
    def of(cls, message: RunRequest | WatchRun) -> "Labels":
        return cls(message.key, message.partition)

    def shared_with(self, other: "Labels") -> "Labels":
        """Those of its own of which the other has one too, whether or not they are equal."""
        pairs = zip(self, other, strict=True)
        return Labels(*(None if theirs is None else own for own, theirs in pairs))

    def subsets(self) -> list["Labels"]:
        """From all of them down to none."""
        return list(dict.fromkeys((self, Labels(self.key), Labels(None, self.partition), NONE)))

    def entry(self, workflow: str, time: datetime) -> str:
        """The row of RUN_AT for these. The time counts only where there are none."""
        return time_key(workflow, time) if self == NONE else f"{workflow}/for-{digest(*self)}"


NONE = Labels()


def add(step: Step, request: RunRequest, *, displaces: bool) -> str | None:
    """Gives the id of the run that was the latest at its logical time, if this displaces it."""
    displaced = None
    for labels in Labels.of(request).subsets():
        entry = labels.entry(request.workflow, request.logical_time)
        if earlier := step.get(RUN_AT, entry):
            # `depends_on_past` finds runs without a key by their time, so they keep that entry.
            yields = labels == NONE and request.key is not None and not _has_key(step, earlier)
            if yields or not displaces:
                continue
        step.put(RUN_AT, entry, request.run_id)
        displaced = earlier if labels == NONE else None
    return displaced


def _has_key(step: Step, run_id: str) -> bool:
    return step.require(RUNS, run_id).request.key is not None


def remove(step: Step, run: Run) -> None:
    request = run.request
    for labels in Labels.of(request).subsets():
        for time in run.logical_times:
            if step.get(RUN_AT, entry := labels.entry(request.workflow, time)) == request.run_id:
                step.delete(RUN_AT, entry)


def partner_of(step: Step, watch: WatchRun) -> Run | None:
    """The latest run that agrees with the waiting run on whichever of key and partition both have.

    If they have neither in common, it must have the same logical time.
    """
    wanted = Labels.of(watch)
    for labels in wanted.subsets():
        if run_id := step.get(RUN_AT, labels.entry(watch.workflow, watch.logical_time)):
            run = step.require(RUNS, run_id)
            found = Labels.of(run.request)
            if found.shared_with(wanted) == wanted.shared_with(found):
                return run
    return None
