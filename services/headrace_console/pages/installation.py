"""The installation's own pages: runners, dead letters and the audit trail."""

from fastapi import APIRouter, Response

from headrace.client.operating import REPLAYABLE_TOPICS
from headrace_console.authorization import UnlimitedViewer
from headrace_console.pages.page_request import PageRoute, Visiting
from headrace_console.pages.views.paging import Page, page_of
from headrace_model.policy import DEFAULT_QUEUE, EVERY_QUEUE

router = APIRouter(route_class=PageRoute)


@router.get("/runners")
async def runners(visit: Visiting) -> Response:
    dispatch, queues = await visit.dispatch(), {}
    if dispatch:
        named = {queue for runner in dispatch.runners for queue in runner.queues}
        queues = {
            queue: [each for each in dispatch.runners if {queue, EVERY_QUEUE} & set(each.queues)]
            for queue in sorted({DEFAULT_QUEUE, *named, *dispatch.waiting} - {EVERY_QUEUE})
        }
    return visit.page("runners.html", dispatch=dispatch, queues=queues)


@router.get("/dead-letters")
async def dead_letters(visit: Visiting, _: UnlimitedViewer, page: int = 1) -> Response:
    return visit.page(
        "dead_letters.html",
        page=page_of((await visit.client.dead_letters())[::-1], page, 20),
        replayable=REPLAYABLE_TOPICS,
    )


@router.get("/audit")
async def audit(visit: Visiting, q: str = "", page: int = 1) -> Response:
    history, text = visit.history, q.strip()
    shown = Page[object](page, 50, history.actions.count(text))
    actions = history.actions.search(text, shown.offset, shown.size)
    return visit.page("audit.html", q=q, page=shown, actions=actions)
