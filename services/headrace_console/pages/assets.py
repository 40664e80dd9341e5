"""Assets: their lineage, freshness and partitions."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Response

from headrace.history.assets import PartitionUpdate
from headrace.history.runs import RunFilter
from headrace_console.pages.graph_view import GraphView
from headrace_console.pages.page_request import CurrentRequest, PageRequest, PageRoute
from headrace_console.pages.views.diagram import Box
from headrace_console.pages.views.formatting import duration
from headrace_console.pages.views.lineage import Lineage, lineage_of, name_of
from headrace_console.pages.views.links import workflow_url
from headrace_console.pages.views.node_states import BoxStatus
from headrace_console.pages.views.paging import Page, page_of
from headrace_console.pages.views.trigger_status import is_from
from headrace_events import topics
from headrace_events.messages.replies import TriggerState
from headrace_model.durations import describe_duration

router = APIRouter(route_class=PageRoute)

_RUNS_SEARCHED = 10


@dataclass
class AssetRow:
    """An asset, or a folder, a table or a plug-in's source that is watched."""

    id: str
    kind: str
    name: str
    updates: int = 0
    updated_at: float | None = None
    partition: str | None = None
    state: str = "success"
    caption: str = "up to date"
    reason: str | None = None


@router.get("/assets")
async def assets(
    request: CurrentRequest, at: str = "", q: str = "", page: int = 1, partitions: int = 1
) -> Response:
    history = request.history
    triggers, _ = await asyncio.gather(
        request.triggers(), history.catch_up(topics.ASSET_UPDATES, topics.ALERTS)
    )
    lineage = lineage_of({name: each.definition for name, each in request.deployed.items()})
    for asset, workflow in history.assets.last_updaters().items():
        if workflow in request.deployed:
            lineage.link(f"workflow:{workflow}", f"asset:{asset}")
    rows = await _asset_rows(request, lineage)
    times = {id: each.updated_at for id, each in rows.items() if each.updated_at}
    for each in rows.values():
        _set_freshness(request, each, lineage, times, triggers or {})
    for name, alert in history.alerts.stale_assets().items():
        if stale := rows.get(f"asset:{name}"):
            stale.reason = " ".join(filter(None, (alert.reason, stale.reason)))
            stale.state, stale.caption = "late", "stale"
    selected = rows.get(at)
    shown = lineage.through(at) if selected else {*lineage.before, *lineage.after}

    def link(id: str) -> str:
        return request.link(at=id, partitions=None) if id in rows else workflow_url(name_of(id))

    def status(box: Box) -> BoxStatus:
        if row := rows.get(box.id):
            caption = row.caption
            if row.state == "success" and row.updated_at:
                age = duration(max(1, round(request.now - row.updated_at)))
                caption = f"updated {age.split()[0]} ago"
            return BoxStatus(row.state, caption, icon=row.kind)
        runs = history.runs.times(RunFilter(workflows=[box.label]), 1)
        state = runs[0].state if runs else None
        return BoxStatus(state, f"workflow · {state or 'no runs'}", icon="workflow")

    diagram = await asyncio.to_thread(lineage.diagram, shown or set(rows))
    listed = [each for each in rows.values() if q.strip().lower() in each.name.lower()]
    is_asset = selected and selected.kind == "asset"
    declared = history.assets.declared().get(name_of(at)) if is_asset else None
    return request.render(
        "assets.html",
        q=q,
        lineage=lineage,
        lineage_link=link,
        graph_view=GraphView(diagram, status, lambda box: link(box.id), at),
        page=page_of(listed, page, 50),
        selected=selected,
        declared=declared,
        max_age=declared and declared.max_age and describe_duration(declared.max_age),
        partitions=is_asset and _partitions(request, name_of(at), partitions),
    )


def _partitions(request: PageRequest, asset: str, number: int) -> Page[PartitionUpdate]:
    page = Page[PartitionUpdate](number, 30, request.history.assets.count_partitions(asset))
    page.items = request.history.assets.partitions(asset, page.size, page.offset)
    return page


async def _asset_rows(request: PageRequest, lineage: Lineage) -> dict[str, AssetRow]:
    updated = {f"asset:{name}": rest for name, *rest in request.history.assets.updated()}
    if request.sees_all:  # also those that no workflow names
        declared = (f"asset:{name}" for name in request.history.assets.declared())
        lineage.labels |= {id: name_of(id) for id in (*updated, *declared)}
    rows = {
        id: AssetRow(id, id.partition(":")[0], name_of(id), *updated.get(id, ()))
        for id in sorted(lineage.labels)
        if not id.startswith("workflow:")
    }
    # History knows of a watched source only through the runs that it started.
    for id, source in lineage.watched.items():
        wanted = RunFilter(workflows=[name_of(each) for each in lineage.after[id]])
        for run in request.history.runs.statuses(wanted, _RUNS_SEARCHED):
            if events := [e for e in await request.history.runs.events(run) if is_from(e, source)]:
                rows[id].updated_at = max(event.time for event in events).timestamp()
                break
    return rows


def _set_freshness(
    request: PageRequest,
    row: AssetRow,
    lineage: Lineage,
    times: Mapping[str, float],
    triggers: Mapping[str, TriggerState],
) -> None:
    if source := lineage.watched.get(row.id):
        watchers = (triggers.get(name_of(each)) for each in lineage.after[row.id])
        errors = (each.errors.get(str(source)) for each in watchers if each)
        row.reason = next(filter(None, errors), None)
        row.state = "failed" if row.reason else "success"
        row.caption = "cannot be read" if row.reason else "watched"
        return
    failures = (request.history.runs.standing_failure(name_of(w)) for w in lineage.before[row.id])
    for run in filter(None, failures):
        # An update of another partition, as by a backfill, does not mend this one.
        is_of_another = run.partition and row.partition and run.partition > row.partition
        if is_of_another or run.time.timestamp() > (row.updated_at or 0):
            row.state, row.caption = "failed", "its workflow failed"
            row.reason = f"A run of {run.workflow} failed. {run.reason or ''}"
            return
    if row.updated_at is None:
        row.state, row.caption = "pending", "never updated"
    elif newer := lineage.newer_input(row.id, times):
        row.state, row.caption = "late", "stale"
        row.reason = f"It is made from {lineage.labels[newer]}, which has changed since."
