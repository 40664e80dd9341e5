"""Remembers which ticks have run, so that none runs again when the clock comes to it twice.

Ticks that were taken in a row are one span. A jump of the clock, or a skipped tick, ends a span.
"""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.processor.step import SOON, Step, Table

_MOST_SPANS = 20


class Span(NamedTuple):
    first: datetime
    last: datetime


class Spans(Struct, frozen=True):
    ended: tuple[Span, ...] = ()  # in order of time
    open_since: datetime | None = None  # that span reaches to the workflow's row in LAST_TICKS
    # How far ticks had been run or skipped when the clock last went back.
    reached: datetime | None = None


# So that editing a schedule never repeats a tick, even under catchup="all".
LAST_TICKS = Table("last-tick", datetime)
_SPANS = Table("tick-spans", Spans)


def note(step: Step, workflow: str, at: datetime) -> None:
    spans = _spans(step, workflow)
    if spans.open_since is None or at < spans.open_since:
        step.put(_SPANS, workflow, replace(spans, open_since=at))
    step.put(LAST_TICKS, workflow, max(at, step.get(LAST_TICKS, workflow) or at))


def end_span(step: Step, workflow: str) -> None:
    spans = _spans(step, workflow)
    if spans.open_since:
        ended = sorted([*spans.ended, Span(spans.open_since, step.require(LAST_TICKS, workflow))])
        if len(ended) > _MOST_SPANS:  # the ticks between the two oldest then count as run
            ended[:2] = [Span(ended[0].first, max(ended[0].last, ended[1].last))]
        step.put(_SPANS, workflow, replace(spans, ended=tuple(ended), open_since=None))


def go_back(step: Step, workflow: str, to: datetime, reached: datetime) -> None:
    end_span(step, workflow)
    step.put(_SPANS, workflow, replace(_spans(step, workflow), reached=reached))
    if last := step.get(LAST_TICKS, workflow):
        step.put(LAST_TICKS, workflow, min(last, to))


def go_forward(step: Step, workflow: str, to: datetime) -> datetime | None:
    """If the clock has returned from a jump back, gives the time to go on from."""
    end_span(step, workflow)
    reached = _spans(step, workflow).reached
    return reached if reached and reached <= to else None


def run_until(step: Step, workflow: str, at: datetime) -> datetime | None:
    """If a tick at this time has run, the last of those that ran in a row with it."""
    spans = _spans(step, workflow).ended
    return max((each.last for each in spans if each.first <= at <= each.last), default=None)


def _spans(step: Step, workflow: str) -> Spans:
    if spans := step.get(_SPANS, workflow):
        return spans
    # 0.1.0 stored only the last tick, so any earlier one may have run.
    return Spans(open_since=SOON if step.get(LAST_TICKS, workflow) else None)
