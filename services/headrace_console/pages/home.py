"""Home: what needs attention, then every workflow."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from fastapi import APIRouter, Response

from headrace.history.documents import Backlog
from headrace.history.runs import RunFilter, RunTimes
from headrace_console.pages.graph_view import graph_of
from headrace_console.pages.page_request import CurrentRequest, PageRequest, PageRoute
from headrace_console.pages.views import attention
from headrace_console.pages.views.attention import AttentionItem
from headrace_console.pages.views.paging import page_of
from headrace_console.pages.views.trigger_status import Term, terms_of
from headrace_events import topics
from headrace_events.installation.catalog import Deployed
from headrace_events.messages.replies import DispatchState, TriggerState
from headrace_model.formula import Formula
from headrace_model.states import TaskState

router = APIRouter(route_class=PageRoute)

_DAY_SECONDS = 86400
_RECENT = 12
_ENTRIES = 20


class WorkflowRow(NamedTuple):
    name: str
    project: str
    tags: tuple[str, ...]
    terms: Formula[Term] | None
    trigger_state: TriggerState | None
    runs: list[RunTimes]
    backlog: Backlog | None


@router.get("/")
async def home(
    request: CurrentRequest,
    q: str = "",
    tag: str = "",
    page: int = 1,
    failing: int = 1,
    late: int = 1,
    waiting: int = 1,
) -> Response:
    history, deployed = request.history, request.deployed
    triggers, dispatch, _ = await asyncio.gather(
        request.triggers(), request.dispatch(), history.catch_up(topics.ALERTS, topics.TASK_STATUS)
    )
    states, answers = triggers or {}, {"trigger": triggers, "dispatcher": dispatch}
    shown = page_of([each for each in deployed.values() if _matches(each, q, tag)], page, 50)
    backlogs = {each.workflow: each for each in history.backlogs.largest_first(datetime.now(UTC))}
    stale = [each for each in history.alerts.stale_assets().values() if each.workflow in deployed]
    alerts = [attention.alert(each) for each in (*history.alerts.open(deployed), *stale)]
    return request.render(
        "home.html",
        q=q,
        tag=tag,
        tags=sorted({tag for each in deployed.values() for tag in each.definition.tags}),
        page=shown,
        rows=[_row(request, each, states, backlogs) for each in shown.items],
        recent=_RECENT,
        can_hold_events=any(_can_hold_events(each, states) for each in deployed.values()),
        has_projects=len({each.project for each in deployed.values()}) > 1,
        totals=_totals(request),
        load_errors=history.load_errors(),
        unreachable=[name for name, answer in answers.items() if answer is None],
        failing=page_of(_failing(request, states), failing, _ENTRIES),
        late=page_of(alerts, late, _ENTRIES),
        waiting=page_of(await _waiting(request, states, dispatch, backlogs), waiting, _ENTRIES),
    )


def _matches(deployed: Deployed, text: str, tag: str) -> bool:
    definition = deployed.definition
    words = (definition.name, deployed.project, *definition.tags, *definition.trigger.sources)
    is_found = text.strip().lower() in " ".join(map(str, words)).lower()
    return is_found and tag in ("", *definition.tags)


def _can_hold_events(deployed: Deployed, states: Mapping[str, TriggerState]) -> bool:
    """No status announces an event that is held, so the page has to ask."""
    state = states.get(deployed.definition.name)
    return len(deployed.definition.trigger.leaves) > 1 or bool(
        state and (state.paused_by or state.topics)
    )


def _row(
    request: PageRequest,
    deployed: Deployed,
    states: Mapping[str, TriggerState],
    backlogs: Mapping[str, Backlog],
) -> WorkflowRow:
    name, tags = deployed.definition.name, deployed.definition.tags
    runs = request.history.runs.times(RunFilter(workflows=[name]), _RECENT)
    terms = terms_of(deployed.definition.trigger.on)
    return WorkflowRow(
        name, deployed.project, tags, terms, states.get(name), runs, backlogs.get(name)
    )


def _totals(request: PageRequest) -> Counter[str]:
    totals = request.history.runs.count_since(request.now - _DAY_SECONDS)
    del totals["queued"], totals["running"]  # these count however old they are
    for active in request.history.runs.active():
        totals[active.state] += active.number
    return totals


def _failing(request: PageRequest, states: Mapping[str, TriggerState]) -> list[AttentionItem]:
    failures = filter(None, map(request.history.runs.standing_failure, request.deployed))
    failed = sorted(failures, key=lambda run: run.time, reverse=True)
    return [*map(attention.failed_run, failed), *attention.unreadable_sources(states.values())]


async def _waiting(
    request: PageRequest,
    states: Mapping[str, TriggerState],
    dispatch: DispatchState | None,
    backlogs: Mapping[str, Backlog],
) -> list[AttentionItem]:
    if dispatch and dispatch.waiting and not request.sees_all:
        dispatch = await _own_share(request, dispatch)
    return [
        *attention.waiting_tasks(request.history.attempts.by_node(TaskState.WAITING)),
        *(attention.blocked_queues_and_pools(dispatch) if dispatch else ()),
        *(attention.queued_runs(each, states.get(name)) for name, each in backlogs.items()),
        *attention.unread_records(states.values()),
        *attention.pending_events(states.values()),
    ]


async def _own_share(request: PageRequest, dispatch: DispatchState) -> DispatchState:
    """The dispatcher counts the tasks of every project."""
    queued = [
        ((await graph_of(request, first.version)).nodes[first.node].node.policy, number)
        for first, number, _ in request.history.attempts.by_node(TaskState.QUEUED)
    ]
    return attention.share_of(dispatch, queued)
