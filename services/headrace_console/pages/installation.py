"""The installation's own pages: runners, dead letters and the audit trail."""

from fastapi import APIRouter, Response

from headrace.client.replays import REPLAYABLE_TOPICS, describe_source
from headrace_console.authorization import UnlimitedViewer
from headrace_console.pages.page_request import CurrentRequest, PageRoute
from headrace_console.pages.views.paging import Page, page_of
from headrace_model.policy import DEFAULT_QUEUE, EVERY_QUEUE

router = APIRouter(route_class=PageRoute)


@router.get("/runners")
async def runners(request: CurrentRequest) -> Response:
    dispatch, queues = await request.dispatch(), {}
    if dispatch:
        named = {queue for runner in dispatch.runners for queue in runner.queues}
        queues = {
            queue: [each for each in dispatch.runners if {queue, EVERY_QUEUE} & set(each.queues)]
            for queue in sorted({DEFAULT_QUEUE, *named, *dispatch.waiting} - {EVERY_QUEUE})
        }
    return request.render("runners.html", dispatch=dispatch, queues=queues)


@router.get("/dead-letters")
async def dead_letters(request: CurrentRequest, _: UnlimitedViewer, page: int = 1) -> Response:
    return request.render(
        "dead_letters.html",
        page=page_of((await request.client.dead_letters())[::-1], page, 20),
        replayable=REPLAYABLE_TOPICS,
        source_of=describe_source,
    )


@router.get("/audit")
async def audit(request: CurrentRequest, q: str = "", page: int = 1) -> Response:
    history, text = request.history, q.strip()
    shown = Page[object](page, 50, history.actions.count(text))
    actions = history.actions.search(text, shown.offset, shown.size)
    return request.render("audit.html", q=q, page=shown, actions=actions)
