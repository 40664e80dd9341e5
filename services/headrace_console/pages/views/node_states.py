"""How each box of a run's graph is doing."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace.history.attempts import Attempt, StateCounts
from headrace_console.pages.views.diagram import Box, inner_nodes
from headrace_console.pages.views.formatting import counted, duration, spoken
from headrace_model.graph import Graph
from headrace_model.states import TaskState

# Of several tasks that are shown as one, the first of these states speaks for all.
MOST_TELLING = (
    *(TaskState.FAILED, TaskState.TIMED_OUT, TaskState.RUNNING, TaskState.WAITING),
    *(TaskState.QUEUED, TaskState.UPSTREAM_FAILED, TaskState.CANCELLED, TaskState.PENDING),
    *(TaskState.SUCCESS, TaskState.SKIPPED),
)


class Share(NamedTuple):
    """A piece of a stacked bar, in percent."""

    state: TaskState
    number: int
    start: float
    width: float


class Standing(NamedTuple):
    state: str | None
    caption: str
    shares: tuple[Share, ...] = ()
    icon: str | None = None  # in place of the mark of its state, which the caption then names


def standing_of(
    box: Box, graph: Graph, tasks: Mapping[str, Attempt], inner: Mapping[str, StateCounts]
) -> Standing:
    """`tasks` are those outside every map and loop. `inner` counts the instances of the others."""
    if box.members or graph.nodes[box.id].depth:
        counts = StateCounts()
        for node in box.members or [box.id]:
            is_inner = graph.nodes[node].depth
            counts += (
                inner.get(node, StateCounts())
                if is_inner
                else StateCounts([state_of(tasks.get(node))])
            )
        return _of_many(telling(counts), counts, "task" if box.members else "item")
    attempt = tasks.get(box.id)
    state = state_of(attempt)
    if counts := counts_inside(graph, box.id, inner):
        return _of_many(state, counts, "item" if box.kind == "map" and not box.can_open else "task")
    parts = [spoken(state)]
    if attempt and attempt.status.attempts > 1 and attempt.began_at:
        parts.append(f"try {attempt.status.attempts}")
    elif attempt and state.ended and attempt.started_at:
        parts.append(duration(attempt.seconds(0)))
    return Standing(state, " · ".join(parts))


def unstarted(box: Box) -> Standing:
    """In a workflow's own graph, where nothing has a state."""
    return Standing(None, counted(len(box.members), "task") if box.members else box.kind)


def state_of(attempt: Attempt | None) -> TaskState:
    return attempt.status.state if attempt else TaskState.PENDING


def telling(counts: StateCounts) -> TaskState:
    return next((state for state in MOST_TELLING if counts[state]), TaskState.PENDING)


def counts_inside(graph: Graph, node: str, inner: Mapping[str, StateCounts]) -> StateCounts:
    inside = inner_nodes(graph.nodes[node].node)
    return sum((inner.get(each.id, StateCounts()) for each in inside), StateCounts())


def shares_of(counts: StateCounts) -> Iterator[Share]:
    # One failure among 100,000 items must still be seen.
    weights = {state: max(count, counts.total() / 50) for state, count in counts.items() if count}
    start = 0.0
    for state in sorted(weights, key=lambda each: (each != "success", MOST_TELLING.index(each))):
        width = 100 * weights[state] / sum(weights.values())
        yield Share(state, counts[state], round(start, 2), round(width, 2))
        start += width


def _of_many(state: TaskState, counts: StateCounts, noun: str) -> Standing:
    notable, total = telling(counts), counts.total()
    if notable in (TaskState.RUNNING, TaskState.QUEUED):  # these two swap from moment to moment
        done = sum(count for each, count in counts.items() if each.ended)
        caption = f"{done:,} of {total:,} done"
    elif counts[notable] == total:
        caption = f"{counted(total, noun)} · {spoken(state)}" if total else spoken(state)
    else:
        caption = f"{counts[notable]:,} of {total:,} {spoken(notable)}"
    return Standing(state, caption.replace("upstream failed", "blocked"), tuple(shares_of(counts)))
