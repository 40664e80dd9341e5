"""A graph as one request sees it: what is open, what is selected, and where each box leads."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from headrace_console.pages.page_request import PageRequest
from headrace_console.pages.views.diagram import Box, Diagram, ancestors_of, diagram_of
from headrace_console.pages.views.node_states import BoxStatus
from headrace_model.graph import Graph
from headrace_model.spec import decode_spec

# Live pages ask for the same graph several times a second.
_diagram = lru_cache(maxsize=32)(diagram_of)


@dataclass
class GraphView:
    diagram: Diagram
    status: Callable[[Box], BoxStatus]
    link: Callable[[Box], str]
    selected: str | None = None
    fold_link: Callable[[Box], str] | None = None


async def graph_of(request: PageRequest, version: str) -> Graph:
    return _graph(await request.installation.blobs.unpack(request.history.release(version).spec))


@lru_cache(maxsize=16)
def _graph(spec: bytes) -> Graph:
    return Graph(decode_spec(spec))


async def graph_view_of(
    request: PageRequest,
    graph: Graph,
    selected: str | None,
    status: Callable[[Box], BoxStatus],
    link: Callable[[Box], str],
    callbacks: frozenset[str] = frozenset(),
) -> GraphView:
    above = ancestors_of(selected or "")
    opened = frozenset(request.http.query_params.getlist("open")) | above

    def fold_link(box: Box) -> str:
        changes = {"task": None} if box.id in above else {}
        return request.link(open=sorted(opened ^ {box.id}), **changes)

    diagram = await asyncio.to_thread(_diagram, graph, opened, callbacks)
    return GraphView(diagram, status, link, selected, fold_link)
