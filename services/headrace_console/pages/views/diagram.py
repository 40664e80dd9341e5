"""A workflow's graph as boxes and arrows, with its groups, maps and loops folded or open."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace_console.pages.views.layout import Link, Size, arrange
from headrace_model.address import ROOT
from headrace_model.graph import Graph
from headrace_model.spec import (
    Approval,
    ChildRun,
    EventWait,
    Loop,
    Map,
    Node,
    PartnerRun,
    Sleep,
    Task,
)

MOST_BOXES = 3000
_HEIGHT = 52
_PADDING = 16
_LONGEST_LABEL = 34


@dataclass
class Box:
    id: str
    label: str
    kind: str
    members: Sequence[str] = ()  # of a group: its nodes, at any depth of groups
    can_open: bool = False
    inside: "Diagram | None" = None
    x: float = 0
    y: float = 0

    @property
    def short_label(self) -> str:
        half = _LONGEST_LABEL // 2
        is_long = len(self.label) > _LONGEST_LABEL
        return f"{self.label[: half - 1]}…{self.label[-half:]}" if is_long else self.label

    @property
    def size(self) -> Size:
        # Labels are set in a fixed-width font, so that their width is known here.
        least = {"map": 196, "loop": 180, "group": 180}.get(self.kind, 160)  # for the caption
        width = max(least, round(7.6 * len(self.short_label)) + 50 + 26 * self.can_open)
        if self.inside is None:
            return Size(width, _HEIGHT)
        width = max(width, round(self.inside.width) + 2 * _PADDING)
        return Size(width, _HEIGHT + round(self.inside.height) + _PADDING)


class Arrow(NamedTuple):
    source: str
    target: str
    path: str
    is_branch: bool


@dataclass
class Diagram:
    width: float = 0
    height: float = 0
    boxes: list[Box] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)


def draw(boxes: Sequence[Box], links: Mapping[Link, bool]) -> Diagram:
    """`links` says of each whether a branch chooses it. Too many boxes give an empty diagram."""
    if len(boxes) > MOST_BOXES:
        return Diagram()
    layout = arrange({box.id: box.size for box in boxes}, list(links))
    for box in boxes:
        box.x, box.y = map(round, layout.corners[box.id])
    arrows = [Arrow(*link, layout.paths[link], is_branch) for link, is_branch in links.items()]
    # In reading order, which is then the order of the Tab key.
    return Diagram(layout.width, layout.height, sorted(boxes, key=lambda b: (b.x, b.y)), arrows)


def diagram_of(graph: Graph, opened: Collection[str], callbacks: Collection[str] = ()) -> Diagram:
    """`callbacks` are drawn too, at the top level, where no folded box can hide them."""
    return _level(graph, opened, graph.scopes[ROOT].nodes, "", callbacks)


def _level(
    graph: Graph,
    opened: Collection[str],
    nodes: Sequence[Node],
    prefix: str,
    callbacks: Collection[str] = (),
) -> Diagram:
    members, box_of = defaultdict(list), {}
    for node in nodes:
        group, dot, _ = node.id.removeprefix(prefix).partition(".")
        is_grouped = dot and node.id.startswith(prefix) and prefix + group not in graph.nodes
        box_of[node.id] = prefix + group if is_grouped else node.id
        members[box_of[node.id]].append(node)
    boxes = []
    for id, inside in members.items():
        if id in graph.nodes:
            node = graph.nodes[id].node
            label = node.name.removeprefix(prefix)
            box = Box(id, label, kind_of(node), can_open=len(inner_nodes(node)) > 1)
            if box.can_open and id in opened:
                box.inside = _level(graph, opened, inner_nodes(node), f"{id}.")
        else:
            box = Box(id, id.removeprefix(prefix), "group", [n.id for n in inside], can_open=True)
            box.inside = _level(graph, opened, inside, f"{id}.") if id in opened else None
        boxes.append(box)
    links = {
        (box_of[link.source], box_of[node.id]): link.outcomes is not None
        for node in nodes
        for link in graph.nodes[node.id].upstream.values()
        if link.is_parent and box_of.get(link.source, box_of[node.id]) != box_of[node.id]
    }
    for id in sorted(callbacks):
        boxes.append(Box(id, graph.nodes[id].node.name, "callback"))
        for outermost in list(graph.enclosing(id.rpartition(":")[0]))[-1:]:
            links[box_of[outermost.node.id], id] = True
    return draw(boxes, links)


def inner_nodes(node: Node) -> tuple[Node, ...]:
    return node.body.scope.nodes if isinstance(node.body, Map | Loop) else ()


def ancestors_of(node: str) -> set[str]:
    """The groups and maps that must be open for this node to be seen."""
    return {node[:at] for at, character in enumerate(node) if character == "."}


def kind_of(node: Node) -> str:
    match node.body:
        case Task(kind, config):
            role = config.get("role")
            return role if role in ("branch", "sensor") else kind
        case Map():
            return "map"
        case Loop():
            return "loop"
        case Approval():
            return "approval"
        case ChildRun():
            return "child run"
        case PartnerRun() | EventWait() | Sleep():
            return "wait"
