"""Carries out a request once for its Idempotency-Key, whichever consoles it is sent to.

A console publishes a claim of the key, and acts only if no other comes before it in the log. It
then publishes its answer, which every repeat is given.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec
from fastapi import Header, Request, Response
from msgspec.structs import replace

from headrace_console.error_responses import problem, to_response
from headrace_events import topics
from headrace_events.bus.checked_reader import holds
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import KeyUsed
from headrace_events.messages.payloads import digest_of
from headrace_events.positions import Mark, mark_of
from headrace_events.records import Delivery, Partition
from headrace_model.errors import HeadraceError, Unreachable

Key = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=255,
        description="For a day, a repeat with this key changes nothing, and gets the first answer.",
    ),
]

_LOG = Partition(topics.IDEMPOTENCY_KEYS.name, 0)
_KEPT_SECONDS = 24 * 3600
_ANSWER_SECONDS = 30  # from the claim: how long a repeat waits for the first answer
_POLL_SECONDS = 0.1
_REUSED = "That Idempotency-Key was used for another request. Give each request its own."
_UNANSWERED = (
    "This request was sent before, and has had no answer. It may be under way, or its console may "
    "have stopped. See whether it took effect before you send it as a new request."
)


@dataclass(slots=True)
class _Claim:
    request: str
    offset: int
    time: float
    answer_offset: int | None = None


class IdempotencyKeys:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._claims = OrderedDict[str, _Claim]()  # oldest first
        self._last: Mark | None = None
        self._reading = asyncio.Lock()

    async def once(
        self, key: str, request: Request, act: Callable[[], Awaitable[Response]]
    ) -> Response:
        used = await _use_of(key, request)
        if (claim := await self._claim_of(used.key)) is None:
            (offset,) = await self._installation.publish(used)
            claim = await self._claim_of(used.key)
            if claim and claim.offset == offset:
                return await self._act_and_record(used, request, act)
        if claim and claim.request != used.request:
            return problem(422, _REUSED)
        while claim and claim.answer_offset is None and time.time() < claim.time + _ANSWER_SECONDS:
            await asyncio.sleep(_POLL_SECONDS)
            claim = await self._claim_of(used.key)
        return await self._first_answer(claim) or problem(409, _UNANSWERED)

    async def _act_and_record(
        self, used: KeyUsed, request: Request, act: Callable[[], Awaitable[Response]]
    ) -> Response:
        try:
            response = await act()
        except HeadraceError as error:
            response = await to_response(request, error)
        with suppress(Unreachable):  # this caller can still be told what was done
            answer = await self._installation.blobs.pack(bytes(response.body) or b"null")
            answered = replace(used, status=response.status_code, answer=answer)
            await self._installation.publish(answered)
        return response

    async def _first_answer(self, claim: _Claim | None) -> Response | None:
        if claim is None or (offset := claim.answer_offset) is None:
            return None
        stored = await self._installation.bus.stored(_LOG, offset, offset + 1)
        for _, used in encoding.decode_public(stored):
            if isinstance(used, KeyUsed) and used.status and used.answer:
                body = await self._installation.blobs.unpack(used.answer)
                headers = {"idempotent-replayed": "true"}
                content = None if used.status == 204 else body
                return Response(content, used.status, headers, "application/json")
        return None

    async def _claim_of(self, key: str) -> _Claim | None:
        bus = self._installation.bus
        async with self._reading:
            if self._last and not await holds(bus, _LOG, self._last):
                self._claims, self._last = OrderedDict(), None
            start, ends = {_LOG: self._last.offset + 1 if self._last else 0}, await bus.ends([_LOG])
            if start != ends:
                async with bus.read(start) as reader:
                    async for batch in reader.until(ends):
                        for delivery, used in encoding.decode_public(batch):
                            if isinstance(used, KeyUsed):
                                self._note(delivery, used)
                        self._last = mark_of(batch[-1]) if batch else self._last
        return self._claims.get(key)

    def _note(self, delivery: Delivery, used: KeyUsed) -> None:
        """By the log's times and not this machine's, so that all consoles forget a key together."""
        claims, now = self._claims, delivery.appended_at
        while claims and next(iter(claims.values())).time < now - _KEPT_SECONDS:
            claims.popitem(last=False)
        claim = claims.setdefault(used.key, _Claim(used.request, delivery.offset, now))
        if used.status:
            claim.answer_offset = delivery.offset


async def _use_of(key: str, request: Request) -> KeyUsed:
    """Each token or person has keys of its own, so that none can read another's answers."""
    caller, scope = request.state.caller, request.scope
    asked = scope["method"], scope["path"], scope["query_string"], await request.body()
    owner = ("person", caller.name) if caller.session else caller.name  # unlike any token's
    return KeyUsed(_digest(owner, caller.project, key), _digest(*asked))


def _digest(*parts: object) -> str:
    return digest_of(msgspec.msgpack.encode(parts))
