"""What the pages work out, with no browser."""

import random
from datetime import UTC, datetime
from itertools import combinations

import pytest

from headrace.history.attempts import Attempt, merged_attempts
from headrace_console.pages.views.diagram import diagram_of
from headrace_console.pages.views.formatting import duration
from headrace_console.pages.views.layout import Size, arrange
from headrace_console.pages.views.timeline import timeline_of
from headrace_events.messages.public import TaskStatus
from headrace_model.graph import Graph
from headrace_model.spec import Edge, Node, Scope, Task, Workflow
from headrace_model.states import TaskState


def graph_of(*edges):
    pairs = [edge.split(">") for edge in edges]
    nodes = tuple(Node(id, Task("empty")) for id in dict.fromkeys(n for p in pairs for n in p))
    return Graph(Workflow("w", Scope(nodes, tuple(Edge(*pair) for pair in pairs)), format=1))


def attempt(task, queued, started, ended, state=TaskState.SUCCESS):
    time = datetime.fromtimestamp(ended, UTC)
    return Attempt(TaskStatus("", time, "w", "r", task, state, task, (), "v"), queued, started)


def all_boxes(diagram):
    for box in diagram.boxes:
        yield box
        yield from all_boxes(box.inside) if box.inside else ()


@pytest.mark.parametrize("count", [1, 2, 12, 40, 200])
def test_boxes_of_any_size_never_overlap_and_links_point_right(count):
    chance = random.Random(count)
    sizes = {str(n): Size(chance.randint(100, 500), chance.randint(50, 400)) for n in range(count)}
    links = [pair for pair in combinations(sizes, 2) if chance.random() < 2 / count]
    layout = arrange(sizes, links)

    def is_before(a, b, axis):
        return layout.corners[a][axis] + sizes[a][axis] <= layout.corners[b][axis]

    for a, b in combinations(sizes, 2):
        assert any(is_before(a, b, axis) or is_before(b, a, axis) for axis in (0, 1))
    assert all(is_before(a, b, 0) for a, b in links)
    assert list(layout.paths) == links


def test_a_group_folds_even_if_a_path_leaves_it_and_comes_back():
    graph = graph_of("g.first>outside", "outside>g.h.last", "g.first>g.h.last")
    folded = diagram_of(graph, ())
    assert {box.id for box in all_boxes(folded)} == {"g", "outside"}
    assert {arrow[:2] for arrow in folded.arrows} == {("g", "outside"), ("outside", "g")}
    labels = {box.id: box.label for box in all_boxes(diagram_of(graph, {"g"}))}
    assert labels == {"g": "g", "g.first": "first", "g.h": "h", "outside": "outside"}


def test_the_critical_path_follows_the_parent_that_was_waited_for_longest():
    graph = graph_of("start>quick", "start>slow", "quick>end", "slow>end")
    attempts = [
        attempt("start", 100, 100, 101),
        attempt("quick", 101, 101, 104),
        attempt("slow", 101, 107, 108),  # brief, but long queued
        attempt("end", 108, 108, 110),
    ]
    rows = {row.task: row for row in timeline_of(graph, attempts, now=999).rows}
    assert [task for task, row in rows.items() if row.is_critical] == ["start", "slow", "end"]
    assert [bar[:3] for bar in rows["slow"].bars] == [("queued", 10, 60), ("success", 70, 10)]


def test_the_start_and_the_end_of_a_map_are_one_attempt():
    rows = [attempt("m", None, 100, 100, TaskState.RUNNING), attempt("m", None, None, 130)]
    assert [(each.state, each.seconds(now=999)) for each in merged_attempts(rows)] == [
        ("success", 30)
    ]


def test_durations_round_into_the_next_unit():
    seconds = [0, 0.9996, 9.96, 59.6, 3599.7, 90_061]
    assert list(map(duration, seconds)) == ["0ms", "1s", "10s", "1m", "1h", "1d 1h"]
