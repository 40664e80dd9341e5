"""The state and caption of each box of a run's graph."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace.history.attempts import Attempt, Failures, StateCounts
from headrace_console.pages.views.diagram import Box, inner_nodes
from headrace_console.pages.views.formatting import duration, pluralized, state_label
from headrace_model.graph import Graph
from headrace_model.states import CACHED, TaskState

# Several tasks that are shown as one box get the first of these states that any of them has.
STATE_PRECEDENCE = (
    *(TaskState.FAILED, TaskState.TIMED_OUT, TaskState.RUNNING, TaskState.WAITING),
    *(TaskState.QUEUED, TaskState.UPSTREAM_FAILED, TaskState.CANCELLED, TaskState.PENDING),
    *(TaskState.SUCCESS, TaskState.SKIPPED),
)


class Segment(NamedTuple):
    """A piece of a stacked bar, in percent."""

    state: TaskState
    number: int
    start: float
    width: float


class BoxStatus(NamedTuple):
    state: str | None
    caption: str
    segments: tuple[Segment, ...] = ()
    icon: str | None = None  # in place of the mark of its state, which the caption then names


def box_status(
    box: Box, graph: Graph, tasks: Mapping[str, Attempt], inner: Mapping[str, StateCounts]
) -> BoxStatus:
    """`tasks` are those outside every map and loop. `inner` counts the instances of the others."""
    if box.members or graph.nodes[box.id].depth:
        counts = StateCounts()
        for node in box.members or [box.id]:
            if graph.nodes[node].depth:
                counts.update(inner.get(node))
            else:
                counts[state_of(tasks.get(node))] += 1
        return _combined_status(overall_state(counts), counts, "task" if box.members else "item")
    attempt = tasks.get(box.id)
    state = state_of(attempt)
    inside = inner_nodes(graph.nodes[box.id].node)
    if counts := sum((inner.get(each.id, StateCounts()) for each in inside), StateCounts()):
        noun = "item" if box.kind == "map" and not box.can_open else "task"
        return _combined_status(state, counts, noun)
    parts = [state_label(state)]
    if attempt and (attempt.status.reason or "").startswith(CACHED):
        parts.append(CACHED)
    elif attempt and attempt.status.attempts > 1 and attempt.began_at:
        parts.append(f"try {attempt.status.attempts}")
    elif attempt and state.ended and attempt.started_at:
        parts.append(duration(attempt.seconds(0)))
    return BoxStatus(state, " · ".join(parts))


def callback_status(failures: Failures) -> BoxStatus:
    return BoxStatus(TaskState.FAILED, f"{pluralized(failures.number, 'callback')} failed")


def definition_status(box: Box) -> BoxStatus:
    """In a workflow's own graph, where nothing has a state."""
    return BoxStatus(None, pluralized(len(box.members), "task") if box.members else box.kind)


def state_of(attempt: Attempt | None) -> TaskState:
    return attempt.status.state if attempt else TaskState.PENDING


def overall_state(counts: StateCounts) -> TaskState:
    return next((state for state in STATE_PRECEDENCE if counts[state]), TaskState.PENDING)


def segments_of(counts: StateCounts) -> Iterator[Segment]:
    # One failure among 100,000 items must still be seen.
    weights = {state: max(count, counts.total() / 50) for state, count in counts.items() if count}
    start = 0.0
    for state in sorted(weights, key=lambda it: (it != "success", STATE_PRECEDENCE.index(it))):
        width = 100 * weights[state] / sum(weights.values())
        yield Segment(state, counts[state], round(start, 2), round(width, 2))
        start += width


def _combined_status(state: TaskState, counts: StateCounts, noun: str) -> BoxStatus:
    notable, total = overall_state(counts), counts.total()
    if notable in (TaskState.RUNNING, TaskState.QUEUED):  # these two swap from moment to moment
        done = sum(count for each, count in counts.items() if each.ended)
        caption = f"{done:,} of {total:,} done"
    elif not total:
        caption = state_label(state)
    elif counts[notable] == total:
        caption = f"{pluralized(total, noun)} · {state_label(state)}"
    else:
        caption = f"{counts[notable]:,} of {total:,} {state_label(notable)}"
    caption = caption.replace("upstream failed", "blocked")
    return BoxStatus(state, caption, tuple(segments_of(counts)))
