"""Forgets what a join remembers, once its side is removed or its events are discarded."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from headrace_events.installation.catalog import Definition
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id
from headrace_model.partitions import parse_period
from headrace_model.triggers import leaf_name
from headrace_trigger.core.by_partition.join_runs import RELEASES, TO_CHECK, carry_on_later
from headrace_trigger.core.by_partition.join_sides import JoinSides
from headrace_trigger.core.by_partition.pending_store import CONSUMED, PENDING
from headrace_trigger.core.by_partition.period_matching import matching_of
from headrace_trigger.core.by_partition.roll_ups import SPANS, TALLIES, side_id
from headrace_trigger.core.by_partition.waiting_partitions import GROUP_OF, GROUPS, MEMBERS

_ROWS_PER_STEP = 500


def forget_removed(step: Step, definition: Definition) -> None:
    trigger = definition.trigger
    kept = {derive_id(leaf_name(leaf)) for leaf in trigger.leaves}
    kept |= {side_id(*each) for each in matching_of(trigger).windows.items()}
    _delete(step, definition.name, (TALLIES, SPANS, CONSUMED), kept)


def forget_workflow(step: Step, workflow: str) -> None:
    """Its pending events must be gone already."""
    step.delete(GROUPS, workflow)
    tables: tuple[Table[Any], ...] = (PENDING, GROUP_OF, MEMBERS, RELEASES, TO_CHECK)
    for table in tables:
        for key, _ in list(step.scan(table, f"{workflow}/")):
            step.delete(table, key)
    _delete(step, workflow, (TALLIES, SPANS, CONSUMED), kept=())


def _delete(
    step: Step, workflow: str, tables: Collection[Table[Any]], kept: Collection[str]
) -> None:
    rows = ((it, key) for it in tables for key in _keys_of_others(step, it, workflow, kept))
    found = list(islice(rows, _ROWS_PER_STEP))
    for table, key in found:
        step.delete(table, key)
    if len(found) == _ROWS_PER_STEP:
        carry_on_later(step, workflow)


def _keys_of_others(
    step: Step, table: Table[Any], workflow: str, kept: Collection[str]
) -> Iterator[str]:
    """The rows of a side that is kept are not read, as there may be years of them."""
    start = ""
    while first := next(step.scan(table, f"{workflow}/", start), None):
        side = first[0].split("/")[1]
        if side not in kept:
            yield from (key for key, _ in step.scan(table, f"{workflow}/{side}/"))
        start = f"{workflow}/{side}0"  # "0" follows "/"


def recount_part(sides: JoinSides, source: str, partition: str) -> None:
    if roll_up := sides.roll_ups.get(source):
        calendar = roll_up.windows.part_calendar
        part = parse_period(partition, calendar.timezone, years=True)
        if part and part.calendar == calendar:
            roll_up.tally(part)


def forget_discarded(sides: JoinSides, sources: Collection[str], partition: str) -> None:
    """A change whose events were all discarded must start no run."""
    for source in {*sides.store.get(partition).changed}.intersection(sources):
        if (roll_up := sides.roll_ups.get(source)) and (window := sides.window(source, partition)):
            is_pending = roll_up.has_pending(window)
        else:
            holder = sides.matching.holders(partition).get(source, partition)
            is_pending = source in sides.store.get(holder).batches
        sides.store.set_changed(partition, source, is_pending)
    sides.relist(partition)
