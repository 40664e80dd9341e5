"""Workflows: what is deployed, and holding or dropping their events."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from headrace.client.audit import request_fields
from headrace.client.bus import readers
from headrace.client.http.routes import Body, as_list
from headrace.client.verb_decorator import VerbGroup, composite, verb
from headrace.client.verbs.arguments import Label
from headrace.history.documents import WorkflowDocument
from headrace.history.runs import RunFilter
from headrace_events.messages.operations import AskPending, DiscardEvents, SetPaused
from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_model.errors import Unreachable, UsageError
from headrace_model.params import Parameter, parse_params
from headrace_model.triggers import describe_leaf


class Discard(Body):
    """Pending events by id, or `all` of them. With `asset`, only its updates."""

    events: Annotated[list[Label], Meta(max_length=200)] = []
    all: bool = False
    asset: Label | None = None


class Discarded(Struct):
    events: int


class WorkflowVerbs(VerbGroup):
    @verb("GET", "/workflows", operation="list_workflows", paged=True)
    async def workflows(self) -> list[WorkflowDocument]:
        """What is deployed, by name."""
        history, live = await self._bus.history(), {}
        with suppress(Unreachable):
            live = await self._bus.trigger_states()
        documents = []
        for name, deployed in history.deployed().items():
            definition, on = deployed.definition, deployed.definition.trigger.on
            version = definition.release.version
            latest = await history.runs.summaries(RunFilter(workflows=[name]), 1)
            documents.append(
                WorkflowDocument(
                    *(name, deployed.project, version, history.commit_of(version), definition.tags),
                    trigger=on.describe(describe_leaf) if on else None,
                    latest_run=latest[0] if latest else None,
                    live=live.get(name),
                )
            )
        return documents

    @verb("GET", "/workflows/{workflow}/parameters", operation="list_parameters")
    async def parameters(self, workflow: str) -> list[Parameter]:
        """The parameters that a run takes, with their types and defaults."""
        return list((await self._bus.spec(workflow)).params)

    @composite
    async def parse_params(self, workflow: str, texts: Mapping[str, str]) -> dict[str, Any]:
        """Read parameters that were typed as text, each by its declared type."""
        return parse_params(await self.parameters(workflow), texts)

    @verb("POST", "/workflows/{workflow}/pause", role="operator")
    async def pause(self, workflow: str) -> None:
        """Hold the workflow's events and the runs that they queued. Other runs go on."""
        await self._bus.spec(workflow)
        await self._bus.ask(SetPaused(*request_fields(workflow), paused=True))

    @verb("POST", "/workflows/{workflow}/resume", role="operator")
    async def resume(self, workflow: str) -> None:
        """Release the runs and events that were held, in order."""
        await self._bus.spec(workflow)
        await self._bus.ask(SetPaused(*request_fields(workflow), paused=False))

    @verb("GET", "/workflows/{workflow}/pending", operation="list_pending", paged=True)
    async def pending(self, workflow: str) -> list[Event]:
        """The events that a pause holds, or that wait in a batch or for the rest of a formula."""
        await self._bus.spec(workflow)
        answer = await self._bus.ask(AskPending(*request_fields(workflow)))
        installation, history = await self._bus.connect()
        lists = await readers.events_in(installation, msgspec.convert(answer, list[Payload]))
        return history.runs.as_seen([each for events in lists for each in events])

    @composite
    async def discard(
        self, workflow: str, events: Collection[str] | None = None, *, asset: str | None = None
    ) -> int:
        """Drop these pending events, or given no list all. History shows them as a skipped run.

        Given neither a list nor `asset`, it also skips the queued runs that a trigger requested.
        With `asset`, only its updates are dropped. An id that several assets share needs it.
        """
        return await self._discard(workflow, Discard(as_list(events), events is None, asset))

    @verb("POST", "/workflows/{workflow}/discard", role="operator", answer=Discarded)
    async def _discard(self, workflow: str, which: Discard) -> int:
        """Drop pending events. They show in history as a skipped run."""
        if which.all and which.events:
            raise UsageError("Give either the ids of events, or `all`.")
        await self._bus.spec(workflow)
        if not (which.all or which.events):  # on the bus, no ids stand for all
            return 0
        request = DiscardEvents(*request_fields(workflow), tuple(which.events), which.asset)
        return int(await self._bus.ask(request))
