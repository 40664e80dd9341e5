"""A workflow's stream: how far behind it is, how fast it goes, and which keys keep it busy."""

from datetime import UTC, datetime

from fastapi import APIRouter, Response

from headrace.history.activity import KeyActivity
from headrace_console.pages.page_request import PageRoute
from headrace_console.pages.views.paging import Page
from headrace_console.pages.workflows import CurrentWorkflow
from headrace_events.messages.replies import SideState
from headrace_model.triggers import leaf_name, rules_of

router = APIRouter(route_class=PageRoute)

_MINUTES_SHOWN = 60
_MINUTES_OF_RATE = 5


@router.get("/workflows/{name}/stream")
async def stream(view: CurrentWorkflow, page: int = 1) -> Response:
    history, name, now = view.request.history, view.name, view.request.now
    since = 60 * (now // 60 + 1 - _MINUTES_SHOWN)
    requested = history.activity.requested_by_minute(name, since)
    lately = now - 60 * _MINUTES_OF_RATE
    keys = Page[KeyActivity](page, 20, history.activity.count_keys(name, since))
    keys.items = history.activity.busiest_keys(name, since, keys.offset, keys.size)
    known = {each.name: each for each in view.trigger_state.sides} if view.trigger_state else {}
    leaves = [each for each in view.graph.workflow.trigger.leaves if str(rules_of(each))]
    sides = [(it, str(rules_of(it)), known.get(leaf_name(it), SideState(""))) for it in leaves]
    return view.render(
        "workflow_stream.html",
        backlog=next(iter(history.backlogs.largest_first(datetime.now(UTC), name)), None),
        requested_rate=history.activity.requested_by_minute(name, lately).total()
        / _MINUTES_OF_RATE,
        ended_rate=history.activity.count_ended(name, lately) / _MINUTES_OF_RATE,
        minutes=[requested[minute] for minute in range(_MINUTES_SHOWN)],
        sides=sides,
        keys=keys,
    )
