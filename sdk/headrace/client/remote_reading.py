"""The verbs that only look, through a console. Each mirrors the one of its name on the bus."""

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec

from headrace.client.bus.readers import ANSWER_SECONDS
from headrace.client.http import bodies
from headrace.client.reading import Moment
from headrace.history.documents import (
    AssetDocument,
    Health,
    LogLine,
    RunDocument,
    RunSummary,
    Status,
    WorkflowDocument,
)
from headrace_events.messages.operations import Action
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.replies import DispatchState, RunnerState
from headrace_events.messages.work import Event
from headrace_events.system.aio import monotonic
from headrace_model.errors import NotFound, Unreachable
from headrace_model.params import Parameter

if TYPE_CHECKING:
    from headrace.client.http.connection import Link

_LONG_POLL_SECONDS = 25
_RETRY_SECONDS = 0.25
# Long enough for a console to be restarted under a `watch` or a `--wait`.
_RECONNECT_SECONDS = 30


def path_of(collection: str, name: str, *rest: str) -> str:
    if not name or "/" in name:
        raise NotFound(f"There is nothing called {name!r} among the {collection}.")
    segment = quote(name, safe="", errors="replace").replace(".", "%2E")
    return "/".join(("", collection, segment, *rest))


class RemoteReading:
    def __init__(self, link: "Link") -> None:
        self._link = link
        self._requested: set[str] = set()  # runs that the planner may not have shown yet
        self._starting_watches: set[asyncio.Event] = set()

    def watch(
        self,
        workflow: str | None = None,
        *,
        from_start: bool = False,
        tasks: bool = False,
        triggers: bool = False,
    ) -> AsyncGenerator[Status, None]:
        self._starting_watches.add(started := asyncio.Event())
        options = {"from_start": from_start, "tasks": tasks, "triggers": triggers}
        return self._statuses(started, workflow=workflow, **options)

    async def _statuses(self, started: asyncio.Event, **query: Any) -> AsyncGenerator[Status, None]:
        after, lost_at = None, None
        while True:
            # Held until an id comes, from which a new connection can go on without repeats.
            burst: list[Status] = []
            try:
                async with aclosing(self._link.events("/stream", after, **query)) as events:
                    async for event in events:
                        started.set()
                        if event.name == "status":
                            burst.append(msgspec.json.decode(event.data, type=Status))
                        if event.id:
                            for status in burst:
                                yield status
                            after, lost_at, burst = event.id, None, []
            except Unreachable:
                lost_at = lost_at or monotonic()
                if after is None or monotonic() - lost_at > _RECONNECT_SECONDS:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                started.set()

    async def _watches_started(self) -> None:
        for started in list(self._starting_watches):
            await started.wait()
            self._starting_watches.discard(started)

    async def logs(
        self, run: str, task: str | None = None, *, follow: bool = False
    ) -> AsyncGenerator[LogLine, None]:
        source = self._link.events(await self._run(run, "logs"), task=task, follow=follow)
        async with aclosing(source) as events:
            async for event in events:
                if event.name == "end":
                    return
                if event.name == "line":
                    yield msgspec.json.decode(event.data, type=LogLine)

    async def acknowledged(self, run: str, seconds: float | None) -> None:
        deadline = monotonic() + (seconds := seconds or ANSWER_SECONDS)
        while run in self._requested:
            try:
                await self._link.call("GET", path_of("runs", run), RunSummary)
                self._requested.discard(run)
            except NotFound:
                if monotonic() > deadline:
                    raise Unreachable(
                        f"No planner answered behind {self._link.address} in {seconds} s. The "
                        f"request is stored, and run {run} starts once one does."
                    ) from None
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run(self, run: str, *rest: str) -> str:
        await self.acknowledged(run, None)
        return path_of("runs", run, *rest)

    async def show(self, run: str) -> RunDocument:
        return await self._link.call("GET", await self._run(run), RunDocument)

    async def wait(self, run: str) -> RunDocument:
        document, lost_at = await self.show(run), None
        while not document.state.ended:
            try:
                path = path_of("runs", document.id)
                document = await self._link.call("GET", path, RunDocument, wait=_LONG_POLL_SECONDS)
                lost_at = None
            except Unreachable:
                if monotonic() - (lost_at := lost_at or monotonic()) > _RECONNECT_SECONDS:
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
        return document

    async def runs(
        self,
        workflow: str | None = None,
        *,
        limit: int = 50,
        states: Collection[str] = (),
        tag: str | None = None,
        since: Moment = None,
        until: Moment = None,
        date: Moment = None,
        backfill: str | None = None,
        before: str | None = None,
    ) -> list[RunSummary]:
        times = {"since": since, "until": until, "date": date}
        states = [states] if isinstance(states, str) else states
        which = {"workflow": workflow, "state": list(states), "tag": tag, "backfill": backfill}
        return await self._link.pages("/runs", RunSummary, limit, **which, **times, cursor=before)

    async def runs_between(self, workflow: str, start: Moment, end: Moment) -> list[str]:
        path = path_of("workflows", workflow, "ended-runs")
        return await self._link.call("GET", path, list[str], start=start, end=end)

    async def why(self, subject: str, task: str | None = None) -> str:
        await self.acknowledged(subject, None)
        said = await self._link.call("GET", "/why", bodies.Explanation, subject=subject, task=task)
        return said.text

    async def parameters(self, workflow: str) -> list[Parameter]:
        path = path_of("workflows", workflow, "parameters")
        return await self._link.call("GET", path, list[Parameter])

    async def repair_parameters(self, run: str, *, original_code: bool = False) -> list[Parameter]:
        path = await self._run(run, "parameters")
        return await self._link.call("GET", path, list[Parameter], original_code=original_code)

    async def workflows(self) -> list[WorkflowDocument]:
        return await self._link.pages("/workflows", WorkflowDocument)

    async def assets(self) -> list[AssetDocument]:
        return await self._link.pages("/assets", AssetDocument)

    async def awaited_assets(self) -> set[str]:
        return {each.name for each in await self.assets() if each.starts}

    async def runners(self) -> list[RunnerState]:
        return await self._link.pages("/runners", RunnerState)

    async def queues(self) -> DispatchState:
        return await self._link.call("GET", "/queues", DispatchState)

    async def pending(self, workflow: str) -> list[Event]:
        return await self._link.pages(path_of("workflows", workflow, "pending"), Event)

    async def audit(
        self, subject: str | None = None, *, limit: int = 50, before: str | None = None
    ) -> list[Action]:
        return await self._link.pages("/audit", Action, limit, subject=subject, cursor=before)

    async def dead_letters(self) -> list[DeadLetter]:
        return await self._link.pages("/dead-letters", DeadLetter)

    async def variables(self) -> dict[str, Any]:
        return await self._link.call("GET", "/variables", dict[str, Any])

    async def status(self) -> Health:
        return await self._link.call("GET", "/status", Health)

    async def tokens(self) -> list[bodies.TokenDocument]:
        return await self._link.pages("/tokens", bodies.TokenDocument)
