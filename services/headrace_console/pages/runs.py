"""A run's pages: graph, timeline, logs, reports and details, and the files that they offer."""

import mimetypes
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Response
from fastapi.responses import StreamingResponse

from headrace.history.attempts import Attempt, latest_by_task
from headrace.history.documents import RunSummary
from headrace.history.runs import RunFilter
from headrace_console.authorization import Client
from headrace_console.pages.graph_view import graph_of, graph_view_of
from headrace_console.pages.page_request import CurrentRequest, PageRequest, PageRoute
from headrace_console.pages.planned_work import Rerun, deployed_code, rerun_of
from headrace_console.pages.task_panel import (
    CurrentPanelQuery,
    PanelQuery,
    TaskPanel,
    loaded,
    panel_of,
    payloads_of,
    reports_of,
)
from headrace_console.pages.views.approvals import approval_view
from headrace_console.pages.views.diagram import Box
from headrace_console.pages.views.form_fields import fields_of
from headrace_console.pages.views.node_states import BoxStatus, box_status, callback_status
from headrace_console.pages.views.paging import page_of
from headrace_console.pages.views.run_failures import cause_of_failure
from headrace_console.pages.views.timeline import timeline_of
from headrace_events.messages.public import RunStatus
from headrace_model.approvals import FOR_APPROVAL
from headrace_model.errors import NotFound
from headrace_model.graph import Graph
from headrace_model.params import Parameter

router = APIRouter(prefix="/runs/{id}", route_class=PageRoute)


@dataclass
class RunPage:
    """The run that a page is about, with all that its heading shows."""

    request: PageRequest
    status: RunStatus
    run: RunSummary
    graph: Graph
    attempts: list[Attempt]  # of the tasks outside every map and loop
    selected: str | None
    approvals_page: int

    async def render(self, template: str, **context: Any) -> Response:
        request, run = self.request, self.run
        tasks = latest_by_task(self.attempts, self.status)
        asking = request.history.attempts.waiting(run.id, FOR_APPROVAL)
        asked = page_of(asking, self.approvals_page, 5)
        return request.render(
            template,
            workflow=run.workflow,
            run=run,
            selected=self.selected,
            failed_task=cause_of_failure(self.graph, tasks, run.reason or ""),
            approvals=[
                approval_view(await request.history.runs.approval(it)) for it in asked.items
            ],
            approvals_page=asked,
            fields=fields_of(await self._repair_parameters(), run.params),
            code=deployed_code(request, run.workflow),
            rerun_plan=self._rerun_plan(context.get("panel")),
            **context,
        )

    async def panel(self, query: PanelQuery) -> TaskPanel | None:
        if not self.selected:
            return None
        return await panel_of(self.request, self.status, self.graph, self.selected, query)

    def _rerun_plan(self, panel: TaskPanel | None) -> Rerun | None:
        if panel and panel.can_rerun and self.request.can_operate and self.run.state.ended:
            return rerun_of(self.request, self.run.id, self.graph, panel)
        return None

    async def _repair_parameters(self) -> Sequence[Parameter]:
        deployed = self.request.history.find_workflow(self.run.workflow)
        version = deployed.definition.release.version if deployed else self.run.version
        return (await graph_of(self.request, version)).workflow.params


async def _find(request: PageRequest, id: str) -> RunStatus:
    if (status := request.history.runs.find(id)) is None:
        raise NotFound(
            f"There is no run {id!r}. One that was just requested appears here by itself."
        )
    # An active run's page is soon fetched again. An ended one's must be whole.
    await request.catch_up_on_tasks(status.workflow, briefly=not status.state.ended)
    return status


async def _run_page(request: CurrentRequest, id: str, task: str = "", asks: int = 1) -> RunPage:
    status = await _find(request, id)
    graph = await graph_of(request, status.version)
    names = [place.node.name for place in graph.nodes.values() if not place.depth]
    attempts = request.history.attempts.of_tasks(status.run_id, names)
    (run,) = await request.history.runs.summaries(RunFilter(id=status.run_id), 1)
    return RunPage(request, status, run, graph, attempts, task or None, asks)


CurrentRun = Annotated[RunPage, Depends(_run_page)]


@router.get("")
async def graph(view: CurrentRun, query: CurrentPanelQuery) -> Response:
    request, panel = view.request, await view.panel(query)
    tasks = latest_by_task(view.attempts, view.status)
    inner = request.history.attempts.count_inner_nodes(view.run.id)
    callbacks = [id for id, place in view.graph.nodes.items() if place.is_callback]
    failed = request.history.attempts.failures(view.run.id, callbacks)

    def status(box: Box) -> BoxStatus:
        if box.id in failed:
            return callback_status(failed[box.id])
        return box_status(box, view.graph, tasks, inner)

    def link(box: Box) -> str:
        is_single = box.id in failed and failed[box.id].number == 1
        task = failed[box.id].task if is_single else box.id
        return request.link(task=task, only=None, items=None)

    selected = panel.box if panel else None
    graph_view = await graph_view_of(request, view.graph, selected, status, link, frozenset(failed))
    return await view.render("run_graph.html", graph_view=graph_view, panel=panel)


@router.get("/timeline")
async def timeline(
    view: CurrentRun, query: CurrentPanelQuery, repair: int | None = None, page: int = 1
) -> Response:
    repair = view.run.repairs if repair is None else repair
    attempts = [each for each in view.attempts if each.status.repairs == repair]
    # A task that has a status in any pass is either in this one, or was kept from it.
    seen = {each.status.task for each in view.attempts}
    pending = [it.name for it in view.graph.workflow.root.nodes if it.name not in seen]
    chart = timeline_of(view.graph, attempts, view.request.now, pending)
    return await view.render(
        "run_timeline.html",
        timeline=chart,
        repair_shown=repair,
        page=page_of(chart.rows, page, 200),
        panel=await view.panel(query),
    )


@router.get("/logs")
async def logs(view: CurrentRun) -> Response:
    return await view.render("run_logs.html")


@router.get("/reports")
async def reports(view: CurrentRun, page: int = 1) -> Response:
    request = view.request
    attempts = request.history.attempts.that_may_have_reports(view.run.id)
    found = [each for attempt in attempts for each in await reports_of(request, attempt.status)]
    shown = page_of(found, page, 10)
    shown.items = [await loaded(request, each) for each in shown.items]
    return await view.render("run_reports.html", page=shown)


@router.get("/report")
async def report(client: Client, id: str, task: str, number: int = 1) -> Response:
    found = await client.report(id, task, number)
    suffix = mimetypes.guess_extension(found.media_type) or f".{found.media_type.split('/')[1]}"
    # Never a page of its own, where an SVG could run scripts. In an <img> it cannot.
    name = quote(f"{id[:8]}-{task}-report-{number}{suffix}", safe="")
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{name}"}
    return Response(found.content, media_type=found.media_type, headers=headers)


@router.get("/details")
async def details(view: CurrentRun, page: int = 1, actions: int = 1) -> Response:
    by_hand = page_of(view.request.history.actions.about(view.run.id, -1), actions, 50)
    return await view.render(
        "run_details.html",
        why=await view.request.client.why(view.run.id),
        page=page_of(view.run.events, page, 50),
        actions=by_hand.items,
        actions_page=by_hand,
    )


@router.get("/{part}.json")
async def value(
    request: CurrentRequest, id: str, part: Literal["result", "values"], task: str
) -> Response:
    attempts = request.history.attempts.of_tasks((await _find(request, id)).run_id, [task])
    if not attempts or not (payload := payloads_of(attempts[-1].status).get(part)):
        raise NotFound(f"The run has no {part} of a task {task!r}.")
    return Response(await request.installation.blobs.unpack(payload), media_type="application/json")


@router.get("/log.txt")
async def log(client: Client, id: str, task: str | None = None) -> Response:
    batches = await client.open_logs(id, task, follow=False)

    async def text() -> AsyncIterator[str]:
        async with aclosing(batches):
            async for lines in batches:
                yield "".join(
                    f"{it.time.isoformat(timespec='seconds')} {it.task} {it.text}\n" for it in lines
                )

    return StreamingResponse(text(), media_type="text/plain")
