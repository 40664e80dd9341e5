"""What only Databricks jobs need: their `{{...}}` references, which load as `Text` bindings."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event
from headrace_model import limits
from headrace_model.address import Address
from headrace_model.bindings import Binding, Dict, Fact, List, Literal, Output, Text
from headrace_model.errors import BadValue
from headrace_model.names import derive_id
from headrace_model.states import TaskState
from headrace_model.times import TIME_PARTS
from headrace_planner.core.run_context import RunContext


class TextFiller:
    """`read` gives the value of any other binding, as `reader` sees it. Raises BadValue."""

    def __init__(self, ctx: RunContext, reader: Address, read: Callable[[Binding], Any]) -> None:
        self._ctx = ctx
        self._reader = reader
        self._read = read

    def filled(self, binding: Binding) -> Binding:
        match binding:
            case List(items):
                return List(tuple(map(self.filled, items)))
            case Dict(entries):
                return Dict({key: self.filled(each) for key, each in entries.items()})
            case Text(parts, is_json):
                text = "".join(_as_text(self._part(part)) for part in parts)
                limits.require_size("A text with references", len(text), limits.VALUE_BYTES)
                return Literal(_parsed(text) if is_json else text)
        return binding

    def _part(self, part: str | Binding | Fact) -> Any:
        if isinstance(part, Output):
            self._require_success(part.node)
        if isinstance(part, Fact):
            value = self._of_task(part) if part.of_task else self._of_run(part)
            return part.wording.get(value, value) if isinstance(value, str) else value
        return part if isinstance(part, str) else self._read(part)

    def _require_success(self, node: str) -> None:
        """Any text put in place of a missing value could be mistaken for a real one."""
        source = self._ctx.graph.seen_from(self._reader, node)
        if (state := self._ctx.instance(source).state) is not TaskState.SUCCESS:
            label = self._ctx.graph.label(source)
            raise BadValue(f"It refers to a value of {label!r}, which ended as {state}.")

    def _of_task(self, fact: Fact) -> Any:
        assert fact.of_task
        address = self._ctx.graph.seen_from(self._reader, fact.of_task)
        instance = self._ctx.instance(address)
        match fact.name:
            case "state":
                return instance.state.value
            case "attempts":
                return instance.attempts
            case "retries":
                return max(instance.attempts - instance.attempts_before - 1, 0)
            case "values_of_items":
                self._require_success(fact.of_task)
                items = self._read(Output(fact.of_task))
                return [values[fact.part] for values in items if fact.part in values]
        return derive_id(self._ctx.key(address), instance.attempts)

    def _of_run(self, fact: Fact) -> Any:
        run = self._ctx.run
        match fact.name:
            case "id":
                return run.request.run_id
            case "repairs":
                return run.generation
            case "started_at":
                return _time_part(run.started_at or self._ctx.step.now, fact)
            case "logical_time":
                return _time_part(run.request.logical_time, fact)
        events = self._ctx.events()
        if fact.name == "cause":
            return events[-1].kind if events else "request"
        updates = [event for event in events if event.kind == "table"]
        if fact.name == "tables":
            return list(dict.fromkeys(fact.wording.get(each.name, each.name) for each in updates))
        return _of_table([each for each in updates if each.name == fact.table], fact)


def with_late_defaults(ctx: RunContext, read: Callable[[Binding], Any]) -> RunRequest:
    """The run's request, with the references in its parameters' defaults filled in."""
    workflow, params = ctx.graph.workflow, msgspec.json.decode(ctx.run.request.params)
    for each in workflow.params:
        if each.name in workflow.late_defaults and params[each.name] == each.default:
            params[each.name] = read(workflow.late_defaults[each.name])
    return replace(ctx.run.request, params=msgspec.json.encode(params).decode())


def _of_table(updates: list[Event], fact: Fact) -> Any:
    if not updates:
        return ""  # the run was started by hand, or by another table
    if fact.name == "table_time":
        return _time_part(updates[-1].time, fact)
    data = updates[-1].data
    return data.get("to_version", data.get("to_snapshot_id", data.get("watermark")))


def _time_part(moment: datetime, fact: Fact) -> Any:
    return TIME_PARTS[fact.part](moment.astimezone(ZoneInfo(fact.zone) if fact.zone else UTC))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        raise BadValue(f'{text!r:.80} must be JSON, such as ["a", "b"].') from None
