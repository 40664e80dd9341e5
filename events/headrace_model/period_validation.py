"""Finds roll-ups, and joins of periods, that could never fire or would give a wrong result."""

from collections.abc import Iterator
from datetime import UTC, datetime

from headrace_model.periods import PERIOD_KINDS, Calendar, fits_in
from headrace_model.roll_ups import Complete
from headrace_model.spec import Workflow
from headrace_model.triggers import Asset, Cron, Trigger, leaf_name, rules_of

_STALE_RESULTS = {
    "skip": "would drop a correction that comes during its period's run",
    "coalesce": "would give one run two versions of a part",
}


def period_problems(workflow: Workflow) -> Iterator[str]:
    """The workflow must already have the declarations that others make of its assets."""
    trigger, now = workflow.trigger, datetime.now(UTC)
    for leaf in trigger.leaves:
        if isinstance(leaf, Asset) and (roll_up := rules_of(leaf).roll_up):
            yield from _roll_up_problems(trigger, leaf, now)
            if harm := _STALE_RESULTS.get(workflow.overlap):
                yield (
                    f"With .{roll_up}, overlap={workflow.overlap!r} {harm}. "
                    "Leave `overlap` out, or use 'replace'."
                )
    yield from join_problems(trigger, now)
    yield from _outlet_problems(workflow, now)


def join_problems(trigger: Trigger, now: datetime) -> Iterator[str]:
    zones: dict[tuple[str, str], str] = {}
    for leaf in trigger.leaves:
        if isinstance(leaf, Asset) and (own := trigger.leaf_calendar(leaf)):
            zone = zones.setdefault((leaf.name, own.kind), own.timezone)
            if zone != own.timezone:
                yield (
                    f"A run's partition could not tell the {own} of {leaf.name!r} from those in "
                    f"{zone}. Give each time zone a workflow of its own."
                )
    for pair in trigger.on.joined_pairs() if trigger.on else ():
        one, other = map(trigger.leaf_calendar, pair)
        if one and other and one != other and rules_of(pair[0]).key:
            yield (
                f"With .key_by, & matches only equal partitions, but {leaf_name(pair[0])} has "
                f"{one} and {leaf_name(pair[1])} has {other}. Leave .key_by out, and give the "
                "partitions a segment, as in 2026-11-05/eu."
            )
        elif one and other and (why := _misfit(one, other, now)):
            yield (
                f"{leaf_name(pair[0])} & {leaf_name(pair[1])} could never be matched, as {why}. "
                "Give both one time zone, or roll a finer asset up to the other's periods with "
                ".complete(period, timezone=...)."
            )


def _outlet_problems(workflow: Workflow, now: datetime) -> Iterator[str]:
    """A Cron is in UTC unless it says otherwise, and a day of UTC touches two days of Paris."""
    trigger = workflow.trigger
    for own in (it.calendar for it in trigger.leaves if isinstance(it, Cron) and it.calendar):
        for name in (each for node in workflow.root.all_nodes() for each in node.policy.outlets):
            outlet = trigger.calendar_of(name)
            if (
                outlet
                and _misfit(own, outlet, now)
                and not _misfit(Calendar(own.kind, outlet.timezone), outlet, now)
            ):
                yield (
                    f"The schedule runs for {own}, and the outlet {name!r} has {outlet}, so a run "
                    f"would also update a neighbouring {outlet.kind}. Give the Cron the time zone "
                    f"{outlet.timezone!r}."
                )


def _roll_up_problems(trigger: Trigger, leaf: Asset, now: datetime) -> Iterator[str]:
    if (windows := trigger.windows_of(leaf)) is None:
        yield (
            f".{rules_of(leaf).roll_up} needs to know the periods of the asset {leaf.name!r}. "
            f"Declare them, as in Asset({leaf.name!r}, period='hour')."
        )
    elif isinstance(windows.roll_up, Complete):
        parts, whole = windows.part_calendar, windows.calendar
        if _rank(whole) <= _rank(parts):
            yield (
                f".{windows.roll_up} needs a period longer than the asset's own, and "
                f"{leaf.name!r} has {parts.kind}s. To run for each of those, use the asset itself."
            )
        elif why := _misfit(parts, whole, now):
            yield (
                f".{windows.roll_up} of {leaf.name!r} could never fire, as {why}. "
                "Roll up an asset with shorter periods, or one in the same time zone."
            )


def _misfit(one: Calendar, other: Calendar, now: datetime) -> str | None:
    finer, coarser = sorted((one, other), key=_rank)
    if finer == coarser or fits_in(finer, coarser, now):
        return None
    return f"{coarser} are not made of whole {finer}"


def _rank(calendar: Calendar) -> int:
    return PERIOD_KINDS.index(calendar.kind)
