"""Raises `stale` once when an asset has had no update for its `max_age`, and `fresh` afterwards."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from headrace_events.installation.catalog import Deployed
from headrace_events.messages.public import Alert
from headrace_events.processor.step import Step, Table
from headrace_model.assets import Declaration
from headrace_model.durations import describe_duration
from headrace_model.names import derive_id
from headrace_model.triggers import Asset


class Freshness(Struct, frozen=True):
    since: datetime  # its last update, or else the deploy that gave it a `max_age`
    reported_as: str | None = None  # while it is stale, the workflow that the alert named


class CheckAge(Struct, frozen=True, tag=True):
    asset: str


FRESHNESS = Table("freshness", Freshness)


def on_deploy(step: Step, declared: Declaration) -> None:
    """For a declaration that a deploy may have added, changed or removed."""
    if declared.max_age:
        if not step.get(FRESHNESS, declared.name):
            step.put(FRESHNESS, declared.name, Freshness(step.now))
        _check_at(step, declared.name, step.now)


def on_update(step: Step, declared: Declaration) -> None:
    """The timer of a fresh asset stays, and moves itself on when it is due."""
    assert declared.max_age
    before = step.get(FRESHNESS, declared.name)
    step.put(FRESHNESS, declared.name, Freshness(step.now))
    if before and before.reported_as:
        _alert(step, before.reported_as, declared.name, "fresh", "has been updated")
        _check_at(step, declared.name, step.now + declared.max_age)


def check(
    step: Step, asset: str, declared: Declaration | None, deployed: Mapping[str, Deployed]
) -> None:
    if (known := step.get(FRESHNESS, asset)) is None:
        return
    max_age = declared.max_age if declared else None
    if max_age and known.since + max_age <= step.now:
        if not known.reported_as:
            workflow = _workflow_to_name(asset, deployed)
            step.put(FRESHNESS, asset, Freshness(known.since, workflow))
            since = known.since.isoformat(timespec="seconds")
            why = (
                f"has had no update since {since}, and its max_age is {describe_duration(max_age)}"
            )
            _alert(step, workflow, asset, "stale", why)
        return
    if known.reported_as:
        _alert(step, known.reported_as, asset, "fresh", "is no longer held to that max_age")
    if max_age:
        step.put(FRESHNESS, asset, Freshness(known.since))
        _check_at(step, asset, known.since + max_age)
    else:
        step.delete(FRESHNESS, asset)


def _workflow_to_name(asset: str, deployed: Mapping[str, Deployed]) -> str:
    """An alert names one workflow: one that updates the asset, if there is any."""
    return min(
        (asset not in each.definition.relations.updated_assets, name)
        for name, each in deployed.items()
        if any(it.name == asset for it in each.definition.trigger.declarations)
    )[1]


def _check_at(step: Step, asset: str, time: datetime) -> None:
    step.set_timer(f"#age/{derive_id(asset)}", time, CheckAge(asset))


def _alert(step: Step, workflow: str, asset: str, state: str, why: str) -> None:
    id, reason = derive_id(asset, state, step.now), f"The asset {asset!r} {why}."
    step.emit(Alert(id, step.now, workflow, state, reason, triggers=(str(Asset(asset)),)))
