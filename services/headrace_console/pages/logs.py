"""What a log's box polls for: the pieces of output that it does not have yet."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Struct

from headrace.client.bus.readers import decode_messages
from headrace.history.log_lines import is_within
from headrace_console.api.routing import json_response
from headrace_console.pages.page_request import CurrentRequest, PageRequest
from headrace_events import topics
from headrace_events.installation.kept_history import WithKept
from headrace_events.messages.public import TaskLog
from headrace_model.errors import NotFound
from headrace_model.limits import MIB

router = APIRouter()


class LogPieces(Struct):
    pieces: list[TaskLog]
    next: int  # the `after` of the next request
    has_more: bool = False
    has_ended: bool = False


@router.get("/runs/{id}/log-pieces")
async def log_pieces(
    request: CurrentRequest,
    id: str,
    task: str | None = None,
    after: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    if (run := request.history.runs.find(id)) is None:
        raise NotFound(f"There is no run {id!r}.")
    answer = await _read(request, run.run_id, task, after)
    answer.has_ended = run.state.ended and not answer.has_more
    return json_response(answer)


async def _read(request: PageRequest, run_id: str, task: str | None, after: int) -> LogPieces:
    bus, key = request.installation.bus, run_id.encode()
    partition = request.installation.partition_for(topics.TASK_LOGS, run_id)
    await request.history.catch_up_on([partition])
    first, last = request.history.runs.log_span(run_id) or (0, -1)
    answer, size = LogPieces([], max(after, last + 1)), 0
    if after > last:
        return answer
    async with bus.read({partition: max(first, after)}) as reader:
        async for batch in WithKept(bus, reader, [partition]).until({partition: last + 1}):
            own = [each for each in batch if each.key == key and each.offset <= last]
            for piece in decode_messages(own):
                if isinstance(piece, TaskLog) and is_within(piece.task, task):
                    answer.pieces.append(piece)
                    size += len(piece.text)
            if size > MIB and own and own[-1].offset < last:
                return LogPieces(answer.pieces, own[-1].offset + 1, has_more=True)
    return answer
