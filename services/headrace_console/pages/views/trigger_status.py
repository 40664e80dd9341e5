"""A trigger formula, with what each side of it has and lacks."""

from pathlib import PurePosixPath
from typing import NamedTuple

from headrace_events.messages.replies import TriggerState
from headrace_events.messages.work import Event
from headrace_model.formula import Formula
from headrace_model.triggers import (
    Asset,
    Continuous,
    Cron,
    Every,
    Files,
    NewFiles,
    Plugin,
    RunEnd,
    Source,
    Table,
)

_ICONS = {
    Cron: "cron",
    Every: "cron",
    Asset: "asset",
    Files: "file",
    NewFiles: "file",
    Table: "table",
    Plugin: "source",
    RunEnd: "workflow",
    Continuous: "loop",
}


class Term(NamedTuple):
    source: Source
    icon: str
    label: str
    state: str | None = None  # as a task's, for its mark
    caption: str = ""
    error: str | None = None


def label_of(source: Source) -> str:
    match source:
        case Cron() | Asset():
            return str(source).partition(" ")[2]
        case Files(folder, pattern):
            return f"{_short_location(folder)}/{pattern}"
        case Table():
            return _short_location(source.label)
        case Plugin(kind, name):
            return f"{kind} {_short_location(name)}"
    return str(source)


def _short_location(location: str) -> str:
    """Local paths are absolute, and all begin alike. Their ends tell them apart."""
    return f"…/{PurePosixPath(location).name}" if location[:1] == "/" else location.rstrip("/")


def term_of(source: Source, trigger_state: TriggerState | None = None) -> Term:
    term = Term(source, _ICONS[type(source)], label_of(source))
    if trigger_state is None:
        return term
    name = str(source)
    if name in trigger_state.errors:
        return term._replace(
            state="failed", caption="cannot be read", error=trigger_state.errors[name]
        )
    missing = [
        each for each in trigger_state.missing if each == name or each.startswith(f"{name} for ")
    ]
    count = sum(is_from(event, source) for event in trigger_state.events)
    if trigger_state.paused_by and count:
        return term._replace(state="paused", caption=f"{count:,} held")
    if missing:
        return term._replace(state="pending", caption=f"awaited{missing[0].removeprefix(name)}")
    if count:
        return term._replace(state="success", caption=f"{count:,} arrived")
    return term._replace(state="skipped", caption="not needed now")


def terms_of(
    on: Formula[Source] | None, trigger_state: TriggerState | None = None
) -> Formula[Term] | None:
    return on.map(lambda source: term_of(source, trigger_state)) if on else None


def is_from(event: Event, source: Source) -> bool:
    match source:
        case Asset(name):
            return event.kind == "asset" and event.name == name
        case RunEnd(workflow):
            return event.kind == "run" and event.name == workflow
        case Files(folder):
            return event.kind == "file" and event.name.startswith(f"{folder.rstrip('/')}/")
        case Table() | Plugin():
            return event.kind == source.event_kind and event.name == source.label
        case Cron(expression):
            return event.kind == "cron" and event.name == expression
        case Every():
            return event.kind == "cron" and event.name == str(source)
    return event.kind == "continuous"
