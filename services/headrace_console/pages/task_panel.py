"""The side panel of a run's page: all that is known of one task, item, map or group."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, NamedTuple

import msgspec
from fastapi import Depends

from headrace.history.attempts import Attempt, StateCounts, latest_by_task
from headrace.values.references import TableReference, reference_in, tables_in, with_tables_as
from headrace_console.pages.given_inputs import GivenInputs
from headrace_console.pages.page_request import PageRequest
from headrace_console.pages.views.diagram import inner_nodes
from headrace_console.pages.views.formatting import pretty_json
from headrace_console.pages.views.node_states import Segment, overall_state, segments_of, state_of
from headrace_console.pages.views.paging import Page, page_of
from headrace_console.pages.views.reports import ReportView, is_shown_inline, with_content
from headrace_console.pages.views.task_inputs import Given
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_model.graph import Graph
from headrace_model.spec import Node, Task
from headrace_model.states import CACHED, TaskState
from headrace_model.values import MARK, without_notes

_ITEMS = 20
_TABLES = 5
_MOST_EXPLAINED = 5000
_LARGEST_SHOWN = 2**20


class TaskValue(NamedTuple):
    part: str
    size: int
    text: str | None
    tables: Sequence[tuple[str, TableReference]] = ()


@dataclass
class PanelQuery:
    """Which of its items and attempts the panel lists."""

    only: str = ""
    longest: bool = False
    items: int = 1
    tries: int = 1


CurrentPanelQuery = Annotated[PanelQuery, Depends()]


@dataclass
class TaskPanel:
    name: str
    state: TaskState
    box: str  # the one that stands for it in the graph
    node: Node | None = None
    parent: str | None = None
    error: str | None = None
    why: str | None = ""  # None until it is asked for
    cached: str | None = None  # says which run made its result
    has_log: bool = False
    can_rerun: bool = True
    attempts: Page[Attempt] | None = None
    inputs: list[Given] = field(default_factory=list)
    values: list[TaskValue] = field(default_factory=list)
    reports: list[ReportView] = field(default_factory=list)
    # Of what has tasks inside it:
    segments: list[Segment] = field(default_factory=list)
    only: str | None = None
    longest: bool = False
    inside: Page[Attempt] | None = None
    items: dict[str, str] = field(default_factory=dict)  # by task, what it was mapped over


def payloads_of(status: TaskStatus) -> dict[str, Payload]:
    parts = {
        "result": Payload(status.result, status.result_blob),
        "values": Payload(status.values, status.values_blob),
    }
    return {part: each for part, each in parts.items() if each.size and each.json != "null"}


async def panel_of(
    request: PageRequest, run: RunStatus, graph: Graph, name: str, query: PanelQuery
) -> TaskPanel | None:
    queries, only, given = request.history.attempts, query.only or None, GivenInputs(request, run)
    attempts = queries.of_tasks(run.run_id, [name])
    latest = latest_by_task(attempts, run).get(name)
    place = graph.nodes.get(latest.status.node if latest else name)

    async def add_instances(panel: TaskPanel, nodes: list[str], within: str | None) -> StateCounts:
        counts = queries.count(run.run_id, nodes, within)
        total = sum(count for state, count in counts.items() if only in (None, state))
        panel.segments, panel.only, panel.longest = list(segments_of(counts)), only, query.longest
        panel.inside = inside = Page[Attempt](query.items, _ITEMS, total)
        longest_at = request.now if query.longest else None
        inside.items = queries.of_nodes(
            run.run_id, nodes, within, only, inside.offset, _ITEMS, longest_at
        )
        for each in inside.items:
            inputs = await given.of(each.status, only_items=True)
            panel.items[each.status.task] = inputs.item_in_brief()
        return counts

    has_instances = place and (place.depth or place.is_callback)
    if place is None or (has_instances and not latest):  # a group, or every instance of a node
        inside = (id for id, each in graph.nodes.items() if not each.is_callback)
        nodes = [name] if place else [id for id in inside if id.startswith(f"{name}.")]
        if not nodes:
            return None
        panel = TaskPanel(name, TaskState.PENDING, name, place.node if place else None)
        panel.can_rerun = any(not graph.nodes[each].depth for each in nodes)
        panel.state = overall_state(await add_instances(panel, nodes, None))
        return panel

    node = place.node
    panel = TaskPanel(name, state_of(latest), node.id, node, why=None)
    # The answer reads every task of the run, which is too much to do unasked on each change.
    is_small = not queries.has_more_than(run.run_id, _MOST_EXPLAINED)
    if is_small or "why" in request.http.query_params:
        panel.why = await request.client.why(run.run_id, name)
    if latest is None:
        return panel
    status = latest.status
    panel.error, panel.has_log = status.error, isinstance(node.body, Task) and status.attempts > 0
    panel.cached = status.reason if (status.reason or "").startswith(CACHED) else None
    if begun := [each for each in attempts if each.began_at]:
        panel.attempts = page_of(begun[::-1], query.tries, _ITEMS)
        panel.inputs = (await given.of(begun[-1].status)).listed()
    values = [await _value(request, *each) for each in payloads_of(status).items()]
    panel.values = [each for each in values if (each.part, each.text) != ("values", "{}")]
    panel.reports = [await loaded(request, each) for each in await reports_of(request, status)]
    if status.within:
        panel.parent = status.within[-1]
        has_box = place.is_callback or len(graph.scopes[place.owner].nodes) > 1
        panel.box = node.id if has_box else place.owner
    if nodes := [each.id for each in inner_nodes(node)]:
        await add_instances(panel, nodes, "".join(f"{each}/" for each in (*status.within, name)))
    return panel


async def reports_of(request: PageRequest, status: TaskStatus) -> list[ReportView]:
    reports = enumerate(await request.history.runs.reports(status), 1)
    return [ReportView(status.task, number, each) for number, each in reports]


async def loaded(request: PageRequest, view: ReportView) -> ReportView:
    if not is_shown_inline(view.stored):
        return view
    content = await request.installation.blobs.get(view.stored.blob)
    return await asyncio.to_thread(with_content, view, content)


async def _value(request: PageRequest, part: str, payload: Payload) -> TaskValue:
    if payload.size > _LARGEST_SHOWN:
        return TaskValue(part, payload.size, None)
    json = await request.installation.blobs.unpack(payload)
    if MARK.encode() not in json:
        return TaskValue(part, payload.size, pretty_json(json))
    data = msgspec.json.decode(json)
    data = without_notes(data) if part == "values" else data
    tables = list(islice(tables_in(data), _TABLES))
    text = pretty_json(msgspec.json.encode(with_tables_as(str, data)))
    return TaskValue(part, payload.size, None if reference_in(data) else text, tables)
