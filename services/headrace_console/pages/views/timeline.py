"""A run's tasks against time, and the chain of them that decided how long it took."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from headrace.history.attempts import Attempt
from headrace_console.pages.views.charts import Tick, ticks_up_to
from headrace_model.graph import Graph
from headrace_model.states import TaskState


class Bar(NamedTuple):
    state: TaskState
    start: float  # in percent, as is the width
    width: float
    seconds: float


class TimelineRow(NamedTuple):
    task: str
    state: TaskState
    bars: list[Bar]
    queued: float
    worked: float
    is_critical: bool


class Timeline(NamedTuple):
    rows: list[TimelineRow]
    ticks: list[Tick]


def timeline_of(graph: Graph, attempts: Sequence[Attempt], now: float) -> Timeline:
    """`attempts` are those of one pass through the run, outside maps and loops, oldest first."""
    by_task = defaultdict(list)
    for attempt in attempts:
        if attempt.began_at:
            by_task[attempt.status.task].append(attempt)
    if not by_task:
        return Timeline([], [])
    begins = {task: each[0].began_at or 0 for task, each in by_task.items()}
    ends = {each.status.task: each.ended_at or now for each in attempts}
    origin = min(begins.values())
    seconds = max(0.001, max(ends[task] for task in by_task) - origin)
    critical = set(critical_path(graph, begins, ends))

    def bars_of(attempt: Attempt) -> Iterator[Bar]:
        for state, start, length in (
            (TaskState.QUEUED, attempt.queued_at, attempt.seconds_queued(now)),
            (attempt.state, attempt.started_at, attempt.seconds(now)),
        ):
            if start and length is not None:
                at, width = (round(100 * each / seconds, 2) for each in (start - origin, length))
                yield Bar(state, at, max(0.1, width), length)

    rows = [
        TimelineRow(
            task,
            by_task[task][-1].status.state,
            [bar for attempt in by_task[task] for bar in bars_of(attempt)],
            queued=sum(attempt.seconds_queued(now) or 0 for attempt in by_task[task]),
            worked=sum(attempt.seconds(now) or 0 for attempt in by_task[task]),
            is_critical=task in critical,
        )
        for task in sorted(begins, key=begins.__getitem__)
    ]
    return Timeline(rows, ticks_up_to(seconds))


def critical_path(
    graph: Graph, begins: Mapping[str, float], ends: Mapping[str, float]
) -> Iterator[str]:
    """From the task that ended last, back through the parent that each one waited for longest."""
    task: str | None = max(begins, key=ends.__getitem__)
    while task:
        yield task
        parents = graph.nodes[task].upstream if task in graph.nodes else ()
        # Under a rule such as one_success, a parent may end after its child began.
        began = begins.get(task, ends[task])
        awaited = [each for each in parents if each in ends and ends[each] <= began]
        task = max(awaited, key=ends.__getitem__, default=None)
