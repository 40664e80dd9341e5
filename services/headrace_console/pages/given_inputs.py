"""Reads from history what the inputs of a run's tasks are worked out from."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import msgspec

from headrace_console.pages.graph_view import graph_of
from headrace_console.pages.page_request import PageRequest
from headrace_console.pages.views.task_inputs import Inputs, instances_read
from headrace_events.messages.payloads import NULL, Payload
from headrace_events.messages.public import RunStatus, TaskStatus
from headrace_events.messages.work import Upstream
from headrace_model.address import Address
from headrace_model.errors import BadValue
from headrace_model.graph import Graph
from headrace_model.limits import MIB

_MOST_BYTES_READ = 8 * MIB


class GivenInputs:
    """A task is shown the code, parameters and results of its own pass, not those of a repair."""

    def __init__(self, request: PageRequest, run: RunStatus) -> None:
        self._request, self._run = request, run
        self._graphs: dict[str, Graph] = {}
        self._sources: dict[tuple[str, int], Upstream | None] = {}  # by task and pass
        self._decoded: dict[Payload, Any] = {NULL: None}
        self._bytes_left = _MOST_BYTES_READ
        self._params = cache(partial(request.history.runs.params_in_pass, run))

    async def of(self, status: TaskStatus, *, only_items: bool = False) -> Inputs:
        if status.version not in self._graphs:
            self._graphs[status.version] = await graph_of(self._request, status.version)
        graph, reader = self._graphs[status.version], Address(status.node, status.indexes)
        reads = instances_read(graph, reader, only_items=only_items)
        await self._load(sorted(map(graph.label, reads)), status.repairs)

        def output(address: Address, key: str | None) -> Any:
            return self._output(graph.label(address), status.repairs, key)

        return Inputs(graph, reader, self._params(status.repairs), output)

    async def _load(self, tasks: Sequence[str], repairs: int) -> None:
        new = [task for task in tasks if (task, repairs) not in self._sources]
        self._sources |= {(task, repairs): None for task in new}
        attempts = self._request.history.attempts.of_tasks(self._run.run_id, new)
        latest = {it.status.task: it.status for it in attempts if it.status.repairs <= repairs}
        for task, status in latest.items():
            result = Payload(status.result, status.result_blob)
            values = Payload(status.values, status.values_blob)
            result, values = (each if each.size else NULL for each in (result, values))
            self._sources[task, repairs] = Upstream(status.state, result, values)
            for payload in (result, values):
                if payload not in self._decoded and payload.size <= self._bytes_left:
                    self._bytes_left -= payload.size
                    json = await self._request.installation.blobs.unpack(payload)
                    self._decoded[payload] = msgspec.json.decode(json)

    def _output(self, task: str, repairs: int, key: str | None) -> Any:
        source = self._sources.get((task, repairs))
        if source is None or not source.state.ended:
            raise BadValue(f"{task} had not ended.")
        payload = source.result if key is None else source.values
        if payload not in self._decoded:
            raise BadValue("It is too large to show here.")
        value = self._decoded[payload]
        return value if key is None else source.value_in(value, task, key)
