"""A run's pages: graph, timeline, logs and details, and the files that they offer."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response
from fastapi.responses import StreamingResponse

from headrace.history.attempts import Attempt, latest_by_task
from headrace.history.documents import RunSummary
from headrace.history.runs import RunFilter
from headrace_console.authorization import Client
from headrace_console.pages.graph_view import drawing_of, graph_of
from headrace_console.pages.page_request import PageRoute, Visit, Visiting
from headrace_console.pages.task_panel import Panel, panel_of, payloads_of
from headrace_console.pages.views.attention import APPROVAL
from headrace_console.pages.views.form_fields import fields_of
from headrace_console.pages.views.node_states import standing_of
from headrace_console.pages.views.paging import page_of
from headrace_console.pages.views.timeline import timeline_of
from headrace_events.messages.public import RunStatus
from headrace_model.errors import NotFound
from headrace_model.graph import Graph
from headrace_model.params import Parameter

router = APIRouter(prefix="/runs/{id}", route_class=PageRoute)


@dataclass
class Subject:
    """The run that a page is about, with all that its heading shows."""

    visit: Visit
    status: RunStatus
    run: RunSummary
    graph: Graph
    attempts: list[Attempt]  # of the tasks outside every map and loop
    selected: str | None

    async def page(self, template: str, **context: Any) -> Response:
        visit, run = self.visit, self.run
        failures = (
            name
            for name, each in latest_by_task(self.attempts, self.status).items()
            if each.state.is_failure
        )
        asking = visit.history.attempts.waiting([run.id], 5, APPROVAL)
        return visit.page(
            template,
            workflow=run.workflow,
            run=run,
            selected=self.selected,
            culprit=next(failures, None),
            approvals=[(each.task, (each.reason or "").removeprefix(APPROVAL)) for each in asking],
            fields=fields_of(await self._repair_parameters(), run.params),
            **context,
        )

    async def panel(self, only: str, items: int) -> Panel | None:
        if not self.selected:
            return None
        return await panel_of(
            self.visit, self.status, self.graph, self.selected, only or None, items
        )

    async def _repair_parameters(self) -> Sequence[Parameter]:
        deployed = self.visit.deployed.get(self.run.workflow)
        version = deployed.definition.release.version if deployed else self.run.version
        return (await graph_of(self.visit, version)).workflow.params


async def _find(visit: Visit, id: str) -> RunStatus:
    if (status := visit.history.runs.find(id)) is None:
        raise NotFound(
            f"There is no run {id!r}. One that was just requested appears here by itself."
        )
    # An active run's page is soon fetched again. An ended one's must be whole.
    await (visit.catch_up_on_tasks if status.state.ended else visit.glance_at_tasks)(
        status.workflow
    )
    return status


async def _subject(visit: Visiting, id: str, task: str = "") -> Subject:
    status = await _find(visit, id)
    graph = await graph_of(visit, status.version)
    names = [place.node.name for place in graph.nodes.values() if not place.depth]
    attempts = visit.history.attempts.of_tasks(status.run_id, names)
    (run,) = await visit.history.runs.summaries(RunFilter(id=status.run_id), 1)
    return Subject(visit, status, run, graph, attempts, task or None)


About = Annotated[Subject, Depends(_subject)]


@router.get("")
async def graph(about: About, only: str = "", items: int = 1) -> Response:
    visit, panel = about.visit, await about.panel(only, items)
    tasks = latest_by_task(about.attempts, about.status)
    inner = visit.history.attempts.count_inner_nodes(about.run.id)
    drawing = await drawing_of(
        visit,
        about.graph,
        panel.box if panel else None,
        standing=lambda box: standing_of(box, about.graph, tasks, inner),
        link=lambda box: visit.link(task=box.id, only=None, items=None),
    )
    return await about.page("run_graph.html", drawing=drawing, panel=panel)


@router.get("/timeline")
async def timeline(
    about: About, repair: int | None = None, page: int = 1, only: str = "", items: int = 1
) -> Response:
    repair = about.run.repairs if repair is None else repair
    attempts = [each for each in about.attempts if each.status.repairs == repair]
    chart = timeline_of(about.graph, attempts, about.visit.now)
    return await about.page(
        "run_timeline.html",
        timeline=chart,
        repair_shown=repair,
        page=page_of(chart.lanes, page, 200),
        panel=await about.panel(only, items),
    )


@router.get("/logs")
async def logs(about: About) -> Response:
    return await about.page("run_logs.html")


@router.get("/details")
async def details(about: About, page: int = 1) -> Response:
    return await about.page(
        "run_details.html",
        why=await about.visit.client.why(about.run.id),
        page=page_of(about.run.events, page, 50),
        actions=about.visit.history.actions.about(about.run.id, 50),
    )


@router.get("/{part}.json")
async def value(visit: Visiting, id: str, part: Literal["result", "values"], task: str) -> Response:
    attempts = visit.history.attempts.of_tasks((await _find(visit, id)).run_id, [task])
    if not attempts or not (payload := payloads_of(attempts[-1].status).get(part)):
        raise NotFound(f"The run has no {part} of a task {task!r}.")
    return Response(await visit.installation.blobs.unpack(payload), media_type="application/json")


@router.get("/log.txt")
async def log(client: Client, id: str, task: str | None = None) -> Response:
    bursts = await client.open_logs(id, task, follow=False)

    async def text() -> AsyncIterator[str]:
        async with aclosing(bursts):
            async for lines in bursts:
                yield "".join(
                    f"{it.time.isoformat(timespec='seconds')} {it.task} {it.text}\n" for it in lines
                )

    return StreamingResponse(text(), media_type="text/plain")
