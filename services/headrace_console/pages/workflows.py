"""A workflow's pages: overview, graph, grid, runs, source, and the forms that start it."""

import asyncio
import io
import zipfile
from dataclasses import dataclass
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from fastapi import APIRouter, Depends, Query, Response

from headrace.client.backfill_slots import bounds_of
from headrace.history.runs import RunFilter
from headrace_console.authorization import Operator
from headrace_console.pages.graph_view import graph_of, graph_view_of
from headrace_console.pages.page_request import CurrentRequest, PageRequest, PageRoute
from headrace_console.pages.planned_work import deployed_code
from headrace_console.pages.run_lists import CurrentRunList
from headrace_console.pages.views.charts import trend_of
from headrace_console.pages.views.diagram import Box, ancestors_of
from headrace_console.pages.views.form_fields import fields_of
from headrace_console.pages.views.formatting import as_json
from headrace_console.pages.views.links import url, workflow_url
from headrace_console.pages.views.node_states import STATE_PRECEDENCE, definition_status
from headrace_console.pages.views.paging import page_of
from headrace_console.pages.views.source import Line, highlighted, is_code
from headrace_console.pages.views.trigger_status import has_stream, terms_of
from headrace_console.wording import refusal_for_a_page
from headrace_events.installation.catalog import Deployed
from headrace_events.messages.replies import TriggerState
from headrace_events.system.aio import paced
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.graph import Graph

router = APIRouter(prefix="/workflows/{name}", route_class=PageRoute)

_GRID_RUNS = 40
_LARGEST_SOURCE = 512 * 1024


@dataclass
class WorkflowPage:
    """The workflow that a page is about, with all that its heading shows."""

    request: PageRequest
    name: str
    deployed: Deployed
    graph: Graph
    trigger_state: TriggerState | None

    def render(self, template: str, **context: Any) -> Response:
        spec = self.graph.workflow
        context.setdefault("fields", fields_of(spec.params, {}))
        return self.request.render(
            template,
            workflow=self.name,
            spec=spec,
            deployed=self.deployed,
            trigger_state=self.trigger_state,
            terms=terms_of(spec.trigger.on, self.trigger_state),
            has_stream=has_stream(spec),
            **context,
        )


async def _workflow_page(request: CurrentRequest, name: str) -> WorkflowPage:
    if (deployed := request.history.find_workflow(name)) is None:
        hint = suggest(name, request.deployed)
        raise NotFound(f"No workflow {name!r} is deployed. {hint} Its past runs stay under Runs.")
    graph = await graph_of(request, deployed.definition.release.version)
    return WorkflowPage(request, name, deployed, graph, await request.trigger(name))


CurrentWorkflow = Annotated[WorkflowPage, Depends(_workflow_page)]


@router.get("")
async def overview(view: CurrentWorkflow) -> Response:
    request = view.request

    def link(box: Box) -> str:
        query = {"open": [*ancestors_of(box.id), box.id]} if box.members else {"task": box.id}
        return url(f"{workflow_url(view.name)}/graph", **query)

    started = RunFilter(workflows=[view.name], has_started=True)
    return view.render(
        "workflow_overview.html",
        graph_view=await graph_view_of(request, view.graph, None, definition_status, link),
        trend=trend_of(request.history.runs.times(started, 30), request.now),
        runs=await request.history.runs.summaries(RunFilter(workflows=[view.name]), 8),
    )


@router.get("/graph")
async def graph(view: CurrentWorkflow, task: str = "") -> Response:
    request, place = view.request, view.graph.nodes.get(task)

    def link(box: Box) -> str:
        if box.members and graph_view.fold_link:
            return graph_view.fold_link(box)
        return request.link(task=box.id)

    graph_view = await graph_view_of(request, view.graph, task, definition_status, link)
    return view.render("workflow_graph.html", graph_view=graph_view, node=place and place.node)


@router.get("/grid")
async def grid(view: CurrentWorkflow, before: str = "", page: int = 1) -> Response:
    history = view.request.history
    await view.request.catch_up_on_tasks(view.name)
    runs = history.runs.times(RunFilter(workflows=[view.name], before=before), _GRID_RUNS + 1)
    tasks = page_of([node.name for node in view.graph.workflow.root.nodes], page, 60)
    cells = {run.id: history.attempts.states(run.id, tasks.items) for run in runs[:_GRID_RUNS]}
    seen = {state for states in cells.values() for state in states.values()}
    return view.render(
        "workflow_grid.html",
        trend=trend_of(runs[:_GRID_RUNS], view.request.now),
        has_older=len(runs) > _GRID_RUNS,
        before=before,
        page=tasks,
        cells=cells,
        legend=[state for state in STATE_PRECEDENCE if state in seen],
    )


@router.get("/runs")
async def runs(view: CurrentWorkflow, run_list: CurrentRunList) -> Response:
    return view.render("workflow_runs.html", **await run_list.context(view.request, [view.name]))


@router.get("/pending")
async def pending(view: CurrentWorkflow, q: str = "", page: int = 1) -> Response:
    events = await view.request.client.pending(view.name)
    if text := q.strip().lower():
        events = [each async for each in paced(events) if text in as_json(each).lower()]
    events.sort(key=lambda each: each.time)
    return view.render("workflow_pending.html", q=q, page=page_of(events, page, 50))


@router.get("/source")
async def source(
    view: CurrentWorkflow,
    version: str = "",
    file: str = "",
    page: int = 1,
    files_page: Annotated[int, Query(alias="files")] = 1,
) -> Response:
    request = view.request
    versions = request.history.versions(view.name)
    version = version or view.deployed.definition.release.version
    if version not in (each.version for each in versions):
        raise NotFound(f"{view.name} has no version {version!r}.")
    defined_in = ((await graph_of(request, version)).workflow.where or "").rpartition(":")[0]
    file, is_admin = file or defined_in, request.caller.may("admin")
    bundle = await request.installation.blobs.get(request.history.release(version).bundle)
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        every = archive.namelist()
        files = [each for each in every if is_admin or is_code(each) or each == defined_in]
        lines, problem = await asyncio.to_thread(_read_source, archive, files, file)
    return view.render(
        "workflow_source.html",
        versions=page_of(versions, page, 200),
        version=version,
        files=page_of(files, files_page, 1000),
        withheld=len(every) - len(files),
        file=file,
        lines=lines,
        problem=problem,
    )


def _read_source(
    archive: zipfile.ZipFile, files: list[str], file: str
) -> tuple[list[Line] | None, str | None]:
    if file not in files:
        return None, "It is not among this version's files. Choose one from the list."
    if archive.getinfo(file).file_size > _LARGEST_SOURCE:
        return None, f"It is larger than {_LARGEST_SOURCE // 1024} KiB."
    try:
        return highlighted(file, archive.read(file).decode("utf-8-sig")), None
    except UnicodeDecodeError:
        return None, "It is not UTF-8 text."


@router.get("/start")
async def start(view: CurrentWorkflow, _: Operator) -> Response:
    return view.render("workflow_start.html", code=deployed_code(view.request, view.name))


@router.get("/backfill")
async def backfill(
    view: CurrentWorkflow,
    _: Operator,
    start: str = "",
    end: str = "",
    params: str = "{}",
    period: str = "",
    segment: str = "",
    missing: bool = False,
    concurrency: int = 1,
    outlets: bool = True,
    include_succeeded: bool = False,
    allow_incomplete: bool = False,
) -> Response:
    options: dict[str, Any] = {
        "period": period.strip() or None,
        "segment": segment.strip() or None,
        "missing": missing,
        "concurrency": concurrency,
        "outlets": outlets,
        "include_succeeded": include_succeeded,
        "allow_incomplete": allow_incomplete,
    }
    plan, error_message, values = None, None, {}
    try:
        values = msgspec.json.decode(params, type=dict[str, Any])
        if start and end:
            client = view.request.client
            plan = await client.backfill(view.name, start, end, values, **options, dry_run=True)
    except (UsageError, msgspec.DecodeError) as error:
        error_message = refusal_for_a_page(str(error))
    return view.render(
        "workflow_backfill.html",
        is_live=False,
        fields=fields_of(view.graph.workflow.params, values),
        asked={"start": start, "end": end, "params": values, **options},
        plan=plan,
        bounds=bounds_of(view.graph.workflow.trigger),
        zone=ZoneInfo(view.graph.workflow.trigger.timezone),
        code=deployed_code(view.request, view.name),
        error_message=error_message,
    )
