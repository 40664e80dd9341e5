"""A graph as one visit sees it: what is open, what is chosen, and where each box leads."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from headrace_console.pages.page_request import Visit
from headrace_console.pages.views.diagram import Box, Diagram, around, diagram_of
from headrace_console.pages.views.node_states import Standing
from headrace_model.graph import Graph
from headrace_model.spec import decode_spec

# Live pages ask for the same graph several times a second.
_diagram = lru_cache(maxsize=32)(diagram_of)


@dataclass
class Drawing:
    diagram: Diagram
    standing: Callable[[Box], Standing]
    link: Callable[[Box], str]
    selected: str | None = None
    fold_link: Callable[[Box], str] | None = None


async def graph_of(visit: Visit, version: str) -> Graph:
    return _graph(await visit.installation.blobs.unpack(visit.history.release(version).spec))


@lru_cache(maxsize=16)
def _graph(spec: bytes) -> Graph:
    return Graph(decode_spec(spec))


async def drawing_of(
    visit: Visit,
    graph: Graph,
    selected: str | None,
    standing: Callable[[Box], Standing],
    link: Callable[[Box], str],
) -> Drawing:
    above = around(selected or "")
    opened = frozenset(visit.request.query_params.getlist("open")) | above

    def fold_link(box: Box) -> str:
        changes = {"task": None} if box.id in above else {}
        return visit.link(open=sorted(opened ^ {box.id}), **changes)

    diagram = await asyncio.to_thread(_diagram, graph, opened)
    return Drawing(diagram, standing, link, selected, fold_link)
