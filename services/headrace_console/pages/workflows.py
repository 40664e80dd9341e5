"""A workflow's pages: overview, graph, grid, runs, source, and the forms that start it."""

import asyncio
import io
import zipfile
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Response

from headrace.history.runs import RunFilter
from headrace_console.authorization import Operator
from headrace_console.pages.graph_view import drawing_of, graph_of
from headrace_console.pages.page_request import PageRoute, Visit, Visiting
from headrace_console.pages.run_lists import Listing
from headrace_console.pages.views.charts import trend_of
from headrace_console.pages.views.diagram import Box, around
from headrace_console.pages.views.form_fields import fields_of
from headrace_console.pages.views.links import url, workflow_url
from headrace_console.pages.views.node_states import MOST_TELLING, unstarted
from headrace_console.pages.views.paging import page_of
from headrace_console.pages.views.source import Line, highlighted, is_code
from headrace_console.pages.views.trigger_status import terms_of
from headrace_events.installation.catalog import Deployed
from headrace_events.messages.replies import TriggerState
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.graph import Graph

router = APIRouter(prefix="/workflows/{name}", route_class=PageRoute)

_GRID_RUNS = 40
_LARGEST_SOURCE = 512 * 1024


@dataclass
class Subject:
    """The workflow that a page is about, with all that its heading shows."""

    visit: Visit
    name: str
    deployed: Deployed
    graph: Graph
    live: TriggerState | None

    def page(self, template: str, **context: Any) -> Response:
        spec = self.graph.workflow
        context.setdefault("fields", fields_of(spec.params, {}))
        return self.visit.page(
            template,
            workflow=self.name,
            spec=spec,
            deployed=self.deployed,
            live=self.live,
            terms=terms_of(spec.trigger.on, self.live),
            **context,
        )


async def _subject(visit: Visiting, name: str) -> Subject:
    if (deployed := visit.deployed.get(name)) is None:
        hint = suggest(name, visit.deployed)
        raise NotFound(f"No workflow {name!r} is deployed. {hint} Its past runs stay under Runs.")
    graph = await graph_of(visit, deployed.definition.release.version)
    return Subject(visit, name, deployed, graph, await visit.trigger(name))


About = Annotated[Subject, Depends(_subject)]


@router.get("")
async def overview(about: About) -> Response:
    visit = about.visit

    def link(box: Box) -> str:
        path = f"{workflow_url(about.name)}/graph"
        return url(path, open=[*around(box.id), box.id]) if box.members else url(path, task=box.id)

    started = RunFilter(workflows=[about.name], has_started=True)
    return about.page(
        "workflow_overview.html",
        drawing=await drawing_of(visit, about.graph, None, unstarted, link),
        trend=trend_of(visit.history.runs.times(started, 30), visit.now),
        runs=await visit.history.runs.summaries(RunFilter(workflows=[about.name]), 8),
    )


@router.get("/graph")
async def graph(about: About, task: str = "") -> Response:
    visit, place = about.visit, about.graph.nodes.get(task)

    def link(box: Box) -> str:
        if box.members and drawing.fold_link:
            return drawing.fold_link(box)
        return visit.link(task=box.id)

    drawing = await drawing_of(visit, about.graph, task, unstarted, link)
    return about.page("workflow_graph.html", drawing=drawing, node=place and place.node)


@router.get("/grid")
async def grid(about: About, before: str = "", page: int = 1) -> Response:
    history = about.visit.history
    await about.visit.catch_up_on_tasks(about.name)
    runs = history.runs.times(RunFilter(workflows=[about.name], before=before), _GRID_RUNS + 1)
    tasks = page_of([node.name for node in about.graph.workflow.root.nodes], page, 60)
    cells = {run.id: history.attempts.states(run.id, tasks.items) for run in runs[:_GRID_RUNS]}
    seen = {state for states in cells.values() for state in states.values()}
    return about.page(
        "workflow_grid.html",
        trend=trend_of(runs[:_GRID_RUNS], about.visit.now),
        has_older=len(runs) > _GRID_RUNS,
        before=before,
        page=tasks,
        cells=cells,
        legend=[state for state in MOST_TELLING if state in seen],
    )


@router.get("/runs")
async def runs(about: About, listing: Listing) -> Response:
    return about.page("workflow_runs.html", **await listing.of(about.visit, [about.name]))


@router.get("/source")
async def source(about: About, version: str = "", file: str = "") -> Response:
    visit = about.visit
    versions = visit.history.versions(about.name)
    version = version or about.deployed.definition.release.version
    if version not in (each.version for each in versions):
        raise NotFound(f"{about.name} has no version {version!r}.")
    defined_in = ((await graph_of(visit, version)).workflow.where or "").rpartition(":")[0]
    file, is_admin = file or defined_in, visit.caller.may("admin")
    bundle = await visit.installation.blobs.get(visit.history.release(version).bundle)
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        every = archive.namelist()
        files = [each for each in every if is_admin or is_code(each) or each == defined_in]
        lines, problem = await asyncio.to_thread(_read_source, archive, files, file)
    return about.page(
        "workflow_source.html",
        versions=versions[:200],
        version=version,
        files=files,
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
async def start(about: About, _: Operator) -> Response:
    return about.page("workflow_start.html")


@router.get("/backfill")
async def backfill(
    about: About,
    _: Operator,
    start: str = "",
    end: str = "",
    params: str = "{}",
    concurrency: int = 1,
    outlets: bool = True,
    include_succeeded: bool = False,
) -> Response:
    options: dict[str, Any] = {
        "concurrency": concurrency,
        "outlets": outlets,
        "include_succeeded": include_succeeded,
    }
    plan, refusal, values = None, None, {}
    try:
        values = msgspec.json.decode(params, type=dict[str, Any])
        if start and end:
            client = about.visit.client
            plan = await client.backfill(about.name, start, end, values, **options, dry_run=True)
    except (UsageError, msgspec.DecodeError) as error:
        refusal = str(error)
    return about.page(
        "workflow_backfill.html",
        is_live=False,
        fields=fields_of(about.graph.workflow.params, values),
        asked={"start": start, "end": end, "params": values, **options},
        plan=plan,
        refusal=refusal,
    )
