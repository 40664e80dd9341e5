"""A trigger formula, with what each side of it has and lacks."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from headrace.client.trigger_sides import describe_side
from headrace_events.messages.replies import SideState, TriggerState
from headrace_events.messages.work import Event
from headrace_model import triggers
from headrace_model.formula import Formula
from headrace_model.spec import Workflow
from headrace_model.triggers import Source, leaf_name, rules_of

_LONGEST_CAPTION = 30
_ICONS = {
    triggers.Cron: "cron",
    triggers.Every: "cron",
    triggers.Times: "cron",
    triggers.Asset: "asset",
    triggers.Files: "file",
    triggers.NewFiles: "file",
    triggers.Table: "table",
    triggers.Plugin: "source",
    triggers.Topic: "source",
    triggers.Webhook: "source",
    triggers.RunEnd: "workflow",
    triggers.Continuous: "loop",
}


class Term(NamedTuple):
    source: Source
    icon: str
    label: str
    state: str | None = None  # as a task's, for its mark
    caption: str = ""
    error: str | None = None
    rules: str = ""
    facts: Sequence[str] = ()


def label_of(source: Source) -> str:
    match source:
        case triggers.Cron() | triggers.Asset():
            return str(source).partition(" ")[2]
        case triggers.Webhook():
            return f"POST {source.path}"
        case triggers.Files(folder, pattern):
            return f"{_short_location(folder)}/{pattern}"
        case triggers.Table():
            return _short_location(source.label)
        case triggers.Plugin(kind, name):
            return f"{kind} {_short_location(name)}"
    return str(source)


def _short_location(location: str) -> str:
    """Local paths are absolute, and all begin alike. Their ends tell them apart."""
    return f"…/{PurePosixPath(location).name}" if location[:1] == "/" else location.rstrip("/")


def term_of(source: Source, state: TriggerState | None = None) -> Term:
    term = Term(source, _ICONS[type(source)], label_of(source), rules=str(rules_of(source)))
    if state is None:
        return term
    name = leaf_name(source)
    side = next((each for each in state.sides if each.name == name), SideState(name))
    term = term._replace(facts=describe_side(side))
    if error := state.errors.get(str(source)):
        return term._replace(state="failed", caption="cannot be read", error=error)
    missing = [each for each in state.missing if each == name or each.startswith(f"{name} for ")]
    count = sum(is_from(event, source) for event in state.events)
    if state.paused_by and count:
        is_sample = len(state.events) < state.pending
        return term._replace(state="paused", caption=f"{count:,}{'+' * is_sample} held")
    if side.in_batches or side.unmatched_keys:
        return term._replace(
            state="waiting", caption=f"{side.in_batches + side.unmatched:,} waiting"
        )
    if missing:
        periods = missing[0].removeprefix(name)
        if len(periods) > _LONGEST_CAPTION:
            term, periods = term._replace(facts=[periods.strip(), *term.facts]), ""
        return term._replace(state="pending", caption=f"awaited{periods}")
    if count := max(side.unmatched, 0 if term.rules else count):
        return term._replace(state="success", caption=f"{count:,} arrived")
    return term._replace(state="skipped", caption="not needed now")


def terms_of(on: Formula[Source] | None, state: TriggerState | None = None) -> Formula[Term] | None:
    return on.map(lambda source: term_of(source, state)) if on else None


def has_stream(workflow: Workflow) -> bool:
    """Whether it has keys, a topic or a webhook, or filters or batches its events."""
    return bool(workflow.max_runs_per_key) or any(
        isinstance(each, triggers.Topic | triggers.Webhook)
        or rules_of(each).where
        or rules_of(each).batching
        for each in workflow.trigger.leaves
    )


def is_from(event: Event, source: Source) -> bool:
    match source:
        case triggers.Asset(name):
            return event.kind == "asset" and event.name == name
        case triggers.Topic(name) | triggers.Webhook(name):
            return event.kind == source.event_kind and event.name == name
        case triggers.RunEnd(workflow):
            return event.kind == "run" and event.name == workflow
        case triggers.Files(folder):
            return event.kind == "file" and event.name.startswith(f"{folder.rstrip('/')}/")
        case triggers.Table() | triggers.Plugin():
            return event.kind == source.event_kind and event.name == source.label
        case triggers.Cron(expression):
            return event.kind == "cron" and event.name == expression
        case triggers.Every() | triggers.Times():
            return event.kind == "cron" and event.name == str(source)
    return event.kind == "continuous"
