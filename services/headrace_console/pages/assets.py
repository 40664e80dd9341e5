"""Assets: their lineage, freshness and partitions."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Response

from headrace.history.runs import RunFilter
from headrace_console.pages.graph_view import Drawing
from headrace_console.pages.page_request import PageRoute, Visit, Visiting
from headrace_console.pages.views.diagram import Box
from headrace_console.pages.views.formatting import duration
from headrace_console.pages.views.lineage import Lineage, lineage_of, name_of
from headrace_console.pages.views.links import workflow_url
from headrace_console.pages.views.node_states import Standing
from headrace_console.pages.views.paging import page_of
from headrace_console.pages.views.trigger_status import is_from
from headrace_events import topics
from headrace_events.messages.replies import TriggerState
from headrace_model.states import RunState

router = APIRouter(route_class=PageRoute)

_RUNS_SEARCHED = 10


@dataclass
class Data:
    """An asset, or a folder, a table or a plug-in's source that is watched."""

    id: str
    kind: str
    name: str
    updates: int = 0
    updated_at: float | None = None
    partition: str | None = None
    state: str = "success"
    says: str = "up to date"
    reason: str | None = None


@router.get("/assets")
async def assets(visit: Visiting, at: str = "", q: str = "", page: int = 1) -> Response:
    history = visit.history
    live, _ = await asyncio.gather(visit.triggers(), history.catch_up(topics.ASSET_UPDATES))
    lineage = lineage_of({name: each.definition for name, each in visit.deployed.items()})
    for asset, workflow in history.assets.last_updaters().items():
        if workflow in visit.deployed:
            lineage.link(f"workflow:{workflow}", f"asset:{asset}")
    data = await _data(visit, lineage)
    times = {id: each.updated_at for id, each in data.items() if each.updated_at}
    for each in data.values():
        _judge(visit, each, lineage, times, live or {})
    chosen = data.get(at)
    shown = lineage.through(at) if chosen else {*lineage.before, *lineage.after}

    def link(id: str) -> str:
        return visit.link(at=id) if id in data else workflow_url(name_of(id))

    def standing(box: Box) -> Standing:
        if it := data.get(box.id):
            age = it.updated_at and duration(max(1, round(visit.now - it.updated_at))).split()[0]
            is_fine = it.state == "success" and age
            return Standing(it.state, f"updated {age} ago" if is_fine else it.says, icon=it.kind)
        runs = history.runs.times(RunFilter(workflows=[box.label]), 1)
        state = runs[0].state if runs else None
        return Standing(state, f"workflow · {state or 'no runs'}", icon="workflow")

    diagram = await asyncio.to_thread(lineage.diagram, shown or set(data))
    listed = [each for each in data.values() if q.strip().lower() in each.name.lower()]
    is_asset = chosen and chosen.kind == "asset"
    return visit.page(
        "assets.html",
        q=q,
        lineage=lineage,
        lineage_link=link,
        drawing=Drawing(diagram, standing, lambda box: link(box.id), at),
        page=page_of(listed, page, 50),
        chosen=chosen,
        partitions=is_asset and history.assets.partitions(name_of(at), 30),
    )


async def _data(visit: Visit, lineage: Lineage) -> dict[str, Data]:
    updated = {f"asset:{name}": rest for name, *rest in visit.history.assets.updated()}
    if visit.sees_all:  # also those that no workflow names
        lineage.labels |= {id: name_of(id) for id in updated}
    data = {
        id: Data(id, id.partition(":")[0], name_of(id), *updated.get(id, ()))
        for id in sorted(lineage.labels)
        if not id.startswith("workflow:")
    }
    # Of what is watched, history knows only through the runs that they started.
    for id, source in lineage.watched.items():
        wanted = RunFilter(workflows=[name_of(each) for each in lineage.after[id]])
        for run in visit.history.runs.statuses(wanted, _RUNS_SEARCHED):
            if events := [e for e in await visit.history.runs.events(run) if is_from(e, source)]:
                data[id].updated_at = max(event.time for event in events).timestamp()
                break
    return data


def _judge(
    visit: Visit,
    it: Data,
    lineage: Lineage,
    times: Mapping[str, float],
    live: Mapping[str, TriggerState],
) -> None:
    if source := lineage.watched.get(it.id):
        watchers = (live.get(name_of(each)) for each in lineage.after[it.id])
        errors = (each.errors.get(str(source)) for each in watchers if each)
        it.reason = next(filter(None, errors), None)
        it.state, it.says = ("failed", "cannot be read") if it.reason else ("success", "watched")
        return
    verdicts = (visit.history.runs.latest_outcome(name_of(w)) for w in lineage.before[it.id])
    for run in filter(None, verdicts):
        if run.state is RunState.FAILED and run.time.timestamp() > (it.updated_at or 0):
            it.state, it.says = "failed", "its workflow failed"
            it.reason = f"The latest run of {run.workflow} failed. {run.reason or ''}"
            return
    if it.updated_at is None:
        it.state, it.says = "pending", "never updated"
    elif newer := lineage.newer_input(it.id, times):
        it.state, it.says = "late", "stale"
        it.reason = f"It is made from {lineage.labels[newer]}, which has changed since."
