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
    says: str = ""
    error: str | None = None


def label_of(source: Source) -> str:
    match source:
        case Cron() | Asset():
            return str(source).partition(" ")[2]
        case Files(folder, pattern):
            return f"{_place(folder)}/{pattern}"
        case Table():
            return _place(source.name)
        case Plugin(kind, name):
            return f"{kind} {_place(name)}"
    return str(source)


def _place(location: str) -> str:
    """Local paths are absolute, and all begin alike. Their ends tell them apart."""
    return f"…/{PurePosixPath(location).name}" if location[:1] == "/" else location.rstrip("/")


def term_of(source: Source, live: TriggerState | None = None) -> Term:
    term = Term(source, _ICONS[type(source)], label_of(source))
    if live is None:
        return term
    name = str(source)
    if name in live.errors:
        return term._replace(state="failed", says="cannot be read", error=live.errors[name])
    lacks = [each for each in live.missing if each == name or each.startswith(f"{name} for ")]
    count = sum(is_from(event, source) for event in live.events)
    if live.paused_by and count:
        return term._replace(state="paused", says=f"{count:,} held")
    if lacks:
        return term._replace(state="pending", says=f"awaited{lacks[0].removeprefix(name)}")
    if count:
        return term._replace(state="success", says=f"{count:,} arrived")
    return term._replace(state="skipped", says="not needed now")


def terms_of(on: Formula[Source] | None, live: TriggerState | None = None) -> Formula[Term] | None:
    return on.map(lambda source: term_of(source, live)) if on else None


def is_from(event: Event, source: Source) -> bool:
    match source:
        case Asset(name):
            return event.kind == "asset" and event.name == name
        case RunEnd(workflow):
            return event.kind == "run" and event.name == workflow
        case Files(folder):
            return event.kind == "file" and event.name.startswith(f"{folder.rstrip('/')}/")
        case Table():
            return event.kind == "table" and event.name == source.name
        case Plugin():
            return event.kind == "source" and event.name == source.label
        case Cron(expression):
            return event.kind == "cron" and event.name == expression
        case Every():
            return event.kind == "cron" and event.name == str(source)
    return event.kind == "continuous"
