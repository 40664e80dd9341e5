"""A run's tasks against time, and the chain of them that decided how long it took."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from headrace.history.attempts import Attempt
from headrace_console.pages.views.charts import Tick, ticks_up_to
from headrace_model.graph import Graph
from headrace_model.states import TaskState


class Bar(NamedTuple):
    state: TaskState  # pending, between two tries
    start: float  # in percent, as is the width
    width: float
    seconds: float


class TimelineRow(NamedTuple):
    task: str
    state: TaskState
    bars: list[Bar]
    queued: float
    worked: float
    between_tries: float
    is_critical: bool

    @property
    def took(self) -> float:
        return self.queued + self.worked + self.between_tries


class Timeline(NamedTuple):
    rows: list[TimelineRow]
    ticks: list[Tick]


class _Span(NamedTuple):
    state: TaskState
    start: float
    seconds: float


def timeline_of(
    graph: Graph, attempts: Sequence[Attempt], now: float, pending: Sequence[str] = ()
) -> Timeline:
    """`attempts` are those of one pass through the run, outside maps and loops, oldest first.

    The tasks that never began, `pending` among them, come last and have no bars.
    """
    by_task = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.status.task].append(attempt)
    states = {task: each[-1].status.state for task, each in by_task.items()}
    states |= dict.fromkeys(pending, TaskState.PENDING)
    begins = {
        task: began
        for task, each in by_task.items()
        if (began := next((it.began_at for it in each if it.began_at), None))
    }
    not_begun = [
        TimelineRow(task, state, [], 0, 0, 0, is_critical=False)
        for task, state in states.items()
        if task not in begins
    ]
    if not begins:
        return Timeline(not_begun, [])
    ends = {
        task: each[-1].status.time.timestamp() if states[task].ended else now
        for task, each in by_task.items()
    }
    origin = min(begins.values())
    seconds = max(0.001, max(ends[task] for task in begins) - origin)
    tasks = {node.name for node in graph.workflow.root.nodes}  # and not their callbacks
    critical = set(critical_path(graph, {t: at for t, at in begins.items() if t in tasks}, ends))

    def bar_of(span: _Span) -> Bar:
        at, width = (round(100 * each / seconds, 2) for each in (span.start - origin, span.seconds))
        return Bar(span.state, at, max(0.1, width), span.seconds)

    def row_of(task: str) -> TimelineRow:
        own = by_task[task]
        queued = [
            _Span(TaskState.QUEUED, it.queued_at, it.seconds_queued(now) or 0)
            for it in own
            if it.queued_at
        ]
        worked = [
            _Span(it.state, it.started_at, it.seconds(now) or 0) for it in own if it.started_at
        ]
        waits = list(_retry_waits(own, ends[task]))
        bars = [bar_of(span) for span in (*waits, *queued, *worked)]
        totals = [sum(span.seconds for span in spans) for spans in (queued, worked, waits)]
        return TimelineRow(
            task, states[task], bars, totals[0], totals[1], totals[2], task in critical
        )

    rows = [row_of(task) for task in sorted(begins, key=begins.__getitem__)]
    return Timeline(rows + not_begun, ticks_up_to(seconds))


def _retry_waits(attempts: Sequence[Attempt], end: float) -> Iterator[_Span]:
    for attempt, following in zip_longest(attempts, attempts[1:]):
        if attempt.status.retry_at and attempt.ended_at:
            until = (following and following.began_at) or end
            yield _Span(TaskState.PENDING, attempt.ended_at, max(0, until - attempt.ended_at))


def critical_path(
    graph: Graph, begins: Mapping[str, float], ends: Mapping[str, float]
) -> Iterator[str]:
    """From the task that ended last, back through the parent that each one waited for longest."""
    task: str | None = max(begins, key=ends.__getitem__, default=None)
    while task:
        yield task
        parents = graph.nodes[task].upstream if task in graph.nodes else ()
        # Under a rule such as one_success, a parent may end after its child began.
        began = begins.get(task, ends[task])
        awaited = [each for each in parents if each in ends and ends[each] <= began]
        task = max(awaited, key=ends.__getitem__, default=None)
