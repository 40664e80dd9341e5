"""Gives a new roll-up, or a new join of periods, the updates from before its deploy.

A day that is half over at the deploy can then complete. The topic partition that owns an asset
keeps the last update of each of its periods. It also routes the asset's new updates, so a workflow
never gets an earlier version after a later one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.trigger_inbox import EventRouted
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step, Table
from headrace_model.errors import BadValue
from headrace_model.event_rules import Evaluator
from headrace_model.limits import MIB
from headrace_model.names import derive_id
from headrace_model.partitions import normalise
from headrace_model.periods import Calendar
from headrace_model.triggers import Asset, Trigger, leaf_name, rules_of
from headrace_trigger.core.formulas import joined_leaves
from headrace_trigger.core.pending_events import PendingEvents

# The asset need not be declared yet: the deploy of its roll-up is often the first to do so.
_MAY_BE_A_PERIOD = re.compile(r"(\w+=)?(19|20)\d\d", re.ASCII)
_UPDATES_PER_STEP = 100
_BYTES_PER_STEP = 1 * MIB


class LastUpdate(Struct, frozen=True, array_like=True):
    time: datetime
    event: str  # as JSON, marked as context


class SendEarlier(Struct, frozen=True, tag=True):
    workflow: str
    asset: str
    start: str = ""


LAST_UPDATES = Table("last-update", LastUpdate)  # asset/partition


def remember(step: Step, event: Event) -> LastUpdate | None:
    if not (event.partition and _MAY_BE_A_PERIOD.match(event.partition)):
        return None
    last = LastUpdate(event.time, msgspec.json.encode(replace(event, context=True)).decode())
    step.put(LAST_UPDATES, f"{derive_id(event.name)}/{event.partition}", last)
    return last


def sides_needing_them(trigger: Trigger) -> dict[Asset, Calendar]:
    joined = joined_leaves(trigger.on.map(leaf_name)) if trigger.on else set()
    return {
        leaf: calendar
        for leaf in trigger.leaves
        if isinstance(leaf, Asset) and (calendar := trigger.calendar_of(leaf.name))
        if rules_of(leaf).roll_up or (leaf_name(leaf) in joined and not rules_of(leaf).key)
    }


def newly_needed(old: Trigger, new: Trigger) -> set[str]:
    """The assets whose earlier updates a deploy calls for."""
    added = sides_needing_them(new).items() - sides_needing_them(old).items()
    return {leaf.name for leaf, _ in added}


def send_later(step: Step, work: SendEarlier) -> None:
    step.set_timer(f"{work.workflow}/earlier/{derive_id(work.asset)}", SOON, work)


def next_to_send(step: Step, work: SendEarlier) -> Iterator[EventRouted]:
    rows = step.scan(LAST_UPDATES, f"{derive_id(work.asset)}/", work.start)
    size = 0
    for number, (key, last) in enumerate(list(islice(rows, _UPDATES_PER_STEP + 1))):
        if number == _UPDATES_PER_STEP or size > _BYTES_PER_STEP:
            send_later(step, replace(work, start=key))
            return
        size += len(last.event)
        yield EventRouted(work.workflow, str(Asset(work.asset)), last.event)


def take(step: Step, definition: Definition, event: Event) -> None:
    pending = PendingEvents(step, definition)
    for leaf, calendar in sides_needing_them(definition.trigger).items():
        if leaf.name == event.name:
            period = None
            with suppress(BadValue):  # it was never this workflow's event, so it is no dead letter
                if Evaluator(rules_of(leaf)).takes(event):
                    period = normalise(event.partition or "", calendar)
            if period:
                pending.add_earlier(leaf_name(leaf), period, event)
