"""Puts together what a task of today's code would be given in a past run, from its history."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from headrace_events.installation.installation import Installation
from headrace_events.messages.payloads import NULL, Blob, Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.runs import Release, RunRequest
from headrace_events.messages.work import AttemptHistory, Event, Upstream, Work
from headrace_model.address import ROOT, Address
from headrace_model.bindings import Binding, Item, Output, Template, evaluate
from headrace_model.errors import BadValue, NotFound, UsageError, suggest
from headrace_model.graph import Graph, reads_of
from headrace_model.params import resolve_params
from headrace_model.spec import Loop, Map, Task
from headrace_model.states import TaskState
from headrace_planner.core.inputs import facts_of


class PastInputs:
    def __init__(
        self,
        installation: Installation,
        run: RunStatus,
        tasks: Mapping[str, TaskStatus],
        graph: Graph,
    ) -> None:
        self.run, self.graph = run, graph
        self._blobs = installation.blobs
        self._events = _payload(run.events, run.events_blob) or Payload("[]")
        self._by_name = tasks
        self._statuses = {Address(each.node, each.indexes): each for each in tasks.values()}
        declared = graph.workflow.params
        earlier = msgspec.json.decode(run.params)
        kept = {each.name: earlier[each.name] for each in declared if each.name in earlier}
        self._params = resolve_params(declared, kept)

    def address_of(self, name: str) -> Address:
        """Raises UsageError unless it is a single task that can run here."""
        seen = self._by_name.get(name)
        address = Address(seen.node, seen.indexes) if seen else Address(name)
        info = self.graph.nodes.get(address.node)
        if seen and not info:
            raise NotFound(f"Today's {self.run.workflow!r} has no task {name!r} any more.")
        if not info or info.depth != len(address.indexes):
            raise NotFound(f"The run has no task {name!r}. {suggest(name, self._by_name)}")
        if isinstance(body := info.node.body, Map | Loop):
            inside = (each.task for each in self._by_name.values() if name in each.within)
            raise UsageError(f"{name!r} is many tasks. Name one, such as {next(inside, name)!r}.")
        if not isinstance(body, Task):
            raise UsageError(f"{name!r} runs no code of its own, so there is nothing to debug.")
        if info.has_texts:
            raise UsageError(
                f"{name!r} has Databricks references, which only the planner can fill in. "
                "Use `headrace run --debug`."
            )
        return address

    def attempts_of(self, address: Address) -> int:
        return self._statuses[address].attempts if address in self._statuses else 0

    async def work_for(self, address: Address, release: Release) -> Work:
        info, run = self.graph.nodes[address.node], self.run
        body = info.node.body
        assert isinstance(body, Task)
        request = RunRequest(
            run.workflow,
            run_id=run.run_id,
            release=release,
            params=self._params,
            logical_time=run.logical_time,
            events=self._events,
            partition=run.partition,
            key=run.key,
            timezone=run.timezone,
            period=run.period,
        )
        outputs = [each.node for each in info.reads if isinstance(each, Output)]
        upstream = {node: self.upstream(address, node) for node in outputs}
        for node, each in upstream.items():
            if not each.state.ended or (each.state.is_failure and not self.attempts_of(address)):
                raise UsageError(f"It takes the result of {node!r}, which has none in this run.")
        maps = {each.node for each in info.reads if isinstance(each, Item)}
        number = max(self.attempts_of(address), 1)
        history = AttemptHistory(number, run.repairs, None, is_backfill=bool(run.backfill))
        return Work(
            inline(body),
            inline(facts_of(request, self.graph.workflow)),
            upstream,
            {node: tuple(map(inline, await self._items(address, node))) for node in maps},
            await self._previous_pass(address),
            history=history if body.keeps_notes or body.queries_planner else None,
            preload=body.preload,
        )

    def upstream(self, reader: Address, node: str) -> Upstream:
        if (status := self._statuses.get(self.graph.seen_from(reader, node))) is None:
            return Upstream(TaskState.PENDING)
        error = status.error if status.state is TaskState.SUCCESS else None
        return Upstream(status.state, result_of(status), values_of(status), error)

    def statuses_of(self, node: str) -> list[TaskStatus]:
        found = (each for each in self._statuses.values() if each.node == node)
        return sorted(found, key=lambda each: each.indexes)

    async def events(self) -> list[Event]:
        return msgspec.json.decode(await self._blobs.unpack(self._events), type=list[Event])

    async def _items(self, reader: Address, node: str) -> list[Any]:
        info = self.graph.nodes[node]
        body = info.node.body
        assert isinstance(body, Map)
        lists = [await self._value(reader, each) for each in body.over]
        try:
            return body.items_at(lists, reader.indexes[info.depth])
        except (LookupError, TypeError, ZeroDivisionError):
            raise UsageError(f"With today's code, {node!r} has no such item.") from None

    async def _previous_pass(self, address: Address) -> Payload | None:
        for info in self.graph.enclosing(address.node):
            loop = None if info.owner == ROOT else self.graph.nodes[info.owner].node.body
            if isinstance(loop, Loop):
                *outer, index = address.indexes[: info.depth]
                if not (index and loop.scope.output):
                    return None
                before = Address(info.node.id, (*outer, index - 1))
                return inline(await self._value(before, loop.scope.output))
        return None

    async def _value(self, reader: Address, binding: Binding) -> Any:
        fetched = _Fetched(msgspec.json.decode(self._params), {}, {})
        for read in reads_of(binding):
            if isinstance(read, Item):
                fetched.items[read.node] = await self._items(reader, read.node)
                continue
            source = self.upstream(reader, read.node)
            json = await self._blobs.unpack((source.values if read.key else source.result) or NULL)
            data = msgspec.json.decode(json)
            fetched.outputs[read.node, read.key] = (
                source.value_in(data, read.node, read.key) if read.key else data
            )
        return evaluate(binding, fetched)


@dataclass
class _Fetched:
    """All that one binding reads, as evaluating it cannot wait for a blob."""

    params: dict[str, Any]
    outputs: dict[tuple[str, str | None], Any]
    items: dict[str, list[Any]]

    def param(self, name: str) -> Any:
        return self.params[name]

    def output(self, node: str, key: str | None) -> Any:
        return self.outputs[node, key]

    def item(self, node: str, position: int) -> Any:
        return self.items[node][position]

    def render(self, template: Template) -> Any:
        raise BadValue("Only a task's inputs can be templates.")


def result_of(status: TaskStatus) -> Payload | None:
    return _payload(status.result, status.result_blob)


def values_of(status: TaskStatus) -> Payload | None:
    return _payload(status.values, status.values_blob)


def _payload(json: str | None, blob: Blob | None) -> Payload | None:
    return Payload(json, blob) if json or blob else None


def inline(value: object) -> Payload:
    return Payload(msgspec.json.encode(value).decode())
