"""Starting a run by hand."""

import os
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Protocol, TypeVar, overload

import msgspec
from msgspec import Meta

from headrace.authoring.triggers import locate, workflow_name
from headrace.client.audit import new_id, user
from headrace.client.http.routes import Body, Sent
from headrace.client.roll_up_parts import parts_of, with_parts
from headrace.client.run_selection import KeyInBody
from headrace.client.sample_events import samples_for
from headrace.client.verb_decorator import Verb, composite, verb
from headrace.client.verbs.arguments import Params
from headrace.client.verbs.runs import RunVerbs, Started
from headrace.history.documents import RunDocument
from headrace.values.passing import flat_params
from headrace_events.messages.run_dates import dated_by_hand
from headrace_events.messages.runs import ByHand, RunRequest
from headrace_events.messages.work import Event, file_event
from headrace_model.errors import Unreachable, UsageError
from headrace_model.event_rules import given_key
from headrace_model.params import resolve_params
from headrace_model.partitions import partition_text

_ACKNOWLEDGE_SECONDS = 2
_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_TimeText = Annotated[
    str,
    Meta(
        description="A date or a time. One without an offset is in the workflow's time zone.",
        examples=["2026-03-01"],
    ),
]
_SampleData = Annotated[list[Any], Meta(description="The data of each sample event.")]
Time = Annotated[date | str, Sent(_TimeText, str)]
WorkflowOrName = Annotated[Any, Sent(str, workflow_name)]


class ArrivedFile(Body):
    """A file as runners can reach it: by an absolute path, or a URL."""

    path: Annotated[str, Meta(pattern=r"^(/|[\w+]+://)", max_length=4096)]
    size: _Count = 0
    modified_ns: _Count | None = None


File = str | os.PathLike[str] | ArrivedFile
Files = File | Sequence[File]
Id = TypeVar("Id", covariant=True)
Document = TypeVar("Document", covariant=True)


class _Start(Protocol[Id, Document]):
    """The type of `start`, whose result depends on `wait`. A decorator cannot carry overloads."""

    @overload
    def __call__(
        self, workflow: Any, params: Params = ..., *, wait: Literal[True], **more: Any
    ) -> Document: ...
    @overload
    def __call__(self, workflow: Any, params: Params = ..., **more: Any) -> Id: ...


def _typed_as_start(
    start: Verb[Any, Any],
) -> Verb[
    _Start[Coroutine[Any, Any, str], Coroutine[Any, Any, RunDocument]], _Start[str, RunDocument]
]:
    return start


class StartVerbs(RunVerbs):  # for `wait`
    @_typed_as_start
    @composite
    async def start(
        self,
        workflow: Any,
        params: Params = None,
        *,
        at: date | str | None = None,
        key: str | int | None = None,
        partition: date | str | None = None,
        files: Files = (),
        events: Any = (),
        allow_incomplete: bool = False,
        wait: bool = False,
    ) -> str | RunDocument:
        """Request a run. Gives its id, or with `wait` its document once it has ended.

        `events` lists the data of sample events, to which the trigger's rules are applied.
        """
        events = list(events) if isinstance(events, list | tuple) else [events]
        files = [files] if isinstance(files, str | os.PathLike | ArrivedFile) else files
        time, arrived = None if at is None else str(at), list(map(_describe_file, files))
        text = None if partition is None else partition_text(partition)
        run = await self._start_run(
            workflow_name(workflow), params, time, text, arrived, key, allow_incomplete, events
        )
        return await self.wait(run.id) if wait else run.id

    @verb("POST", "/workflows/{workflow}/runs", role="operator", body="Start")
    async def _start_run(
        self,
        workflow: str,
        params: Params,
        at: _TimeText | None = None,
        partition: str | None = None,
        files: Annotated[Sequence[ArrivedFile], Sent(list[ArrivedFile], default=[])] = (),
        key: KeyInBody = None,
        allow_incomplete: bool = False,
        events: Annotated[Sequence[Any], Sent(_SampleData, default=[])] = (),
    ) -> Started:
        """Start a run."""
        installation, history = await self._bus.connect()
        spec = await self._bus.spec(workflow_name(workflow))
        now, definition = datetime.now(UTC), history.workflow(spec.name).definition
        samples = samples_for(spec, events, given_key(key), partition, now)
        causes = [*(_file_event(spec.name, file, now) for file in files), *samples.events]
        given = {**samples.params, **(flat_params(params) or {})} if events else flat_params(params)
        request = RunRequest(
            spec.name,
            run_id=(run := new_id()),
            release=definition.release,
            params=(resolved := resolve_params(spec.params, given)),
            logical_time=now,
            events=await installation.blobs.pack(msgspec.json.encode(causes)),
            by_hand=ByHand(user(), resolved[:2000] if params else None),
            key=samples.key,
        )
        request = dated_by_hand(request, spec, definition.trigger, at, partition)
        parts = await parts_of(
            installation, definition, [request.partition], allow_incomplete=allow_incomplete
        )
        requested = await self._bus.before_request(spec.name)
        await installation.publish(
            await with_parts(installation, request, parts.get(request.partition))
        )
        self._bus.unacknowledged[run] = requested
        if self._bus.caller:  # so that a page can open the run at once
            with suppress(Unreachable):
                await self._bus.acknowledged(run, _ACKNOWLEDGE_SECONDS)
                return Started(run)
        return Started(run, acknowledged=False)


def _describe_file(file: File) -> ArrivedFile:
    """On the caller's machine. The console takes a file as it is described."""
    if isinstance(file, ArrivedFile):
        return file
    path = locate(os.fspath(file))
    if "://" in path:
        return ArrivedFile(path)
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}.")
    status = os.stat(path)
    return ArrivedFile(path, status.st_size, status.st_mtime_ns)


def _file_event(workflow: str, file: ArrivedFile, now: datetime) -> Event:
    modified_ns = int(now.timestamp() * 1e9) if file.modified_ns is None else file.modified_ns
    return file_event(workflow, locate(file.path), file.size, modified_ns, now)
