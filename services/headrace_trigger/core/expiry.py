"""Forgets what is remembered only to recognise a repeat or a correction, once it is old,
and gives up on events whose key has found no partner.

It takes a bounded number of rows at a time, and other input is handled between two steps.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, cast

from msgspec import Struct

from headrace_events.installation.catalog import Deployed
from headrace_events.messages.operations import ForgetOld
from headrace_events.processor.step import Step, Table
from headrace_model.limits import BATCH_BYTES
from headrace_model.triggers import Topic
from headrace_trigger.core import deadlines, files
from headrace_trigger.core.by_key import unmatched_events
from headrace_trigger.core.by_key.group_rows import GROUPS
from headrace_trigger.core.by_partition.earlier_updates import LAST_UPDATES, LastUpdate
from headrace_trigger.core.by_partition.join_expiry import JoinExpiry
from headrace_trigger.core.by_partition.pending_store import CONSUMED, PENDING
from headrace_trigger.core.by_partition.roll_ups import SPANS, Span
from headrace_trigger.core.user_topics.topic_positions import POSITIONS

# An update's repeat key -> when it last came, in seconds since 1970. 0.1.0 stored True.
SEEN_IDS = Table[int]("seen", cast(type[int], int | bool))

_Rows = list[tuple[str, Any]]

_ROWS_PER_STEP = 500
_TABLES: tuple[Table[Any], ...] = (
    SEEN_IDS,
    PENDING,
    CONSUMED,
    SPANS,
    LAST_UPDATES,
    deadlines.MET,
    GROUPS,
)


class Expire(Struct, frozen=True, tag=True):
    """Go on from the key `start` of one of the tables."""

    request: ForgetOld
    table: int = 0
    start: str = ""


def is_repeat(step: Step, key: str) -> bool:
    """A repeat counts too, so an id that a producer keeps sending is never forgotten."""
    before, now = step.get(SEEN_IDS, key), int(step.now.timestamp()) + 1
    if before is None or before < now:
        step.put(SEEN_IDS, key, now)
    return before is not None


def on_request(step: Step, request: ForgetOld) -> None:
    step.put(files.HORIZON, "", request.before)
    _continue_later(step, Expire(request))  # by then, every repeat that has come is read


def expire(
    step: Step, work: Expire, deployed: Mapping[str, Deployed], owns: Callable[[str], bool]
) -> None:
    request, table = work.request, _TABLES[work.table]
    rows, next_key = _next_rows(step, table, work.start)
    if table is GROUPS:
        for workflow, its_rows in groupby(rows, lambda row: row[0].partition("/")[0]):
            if found := deployed.get(workflow):
                unmatched_events.skip_old(step, found.definition, list(its_rows), request.before)
    else:
        _forget(step, table, rows, deployed, request.before)
    if next_key is not None:
        _continue_later(step, Expire(request, work.table, next_key))
    elif table is not _TABLES[-1]:
        _continue_later(step, Expire(request, work.table + 1))
    else:
        own = {name: each for name, each in deployed.items() if owns(name)}
        step.reply(request, list(_first_unread(step, own)))


def _next_rows(step: Step, table: Table[Any], start: str) -> tuple[_Rows, str | None]:
    """As many as one step may work on, and the key of the next one if there is any."""
    rows: _Rows = []
    size = 0
    for key, row in step.scan(table, start=start):
        if len(rows) == _ROWS_PER_STEP or size > BATCH_BYTES:
            return rows, key
        rows.append((key, row))
        size += row.size if table is GROUPS else 0
    return rows, None


def _forget(
    step: Step, table: Table[Any], rows: _Rows, deployed: Mapping[str, Deployed], before: datetime
) -> None:
    joins: dict[str, JoinExpiry] = {}
    for key, row in rows:
        if table is CONSUMED or table is PENDING:
            workflow, rest = key.split("/", 1)
            if workflow in deployed and workflow not in joins:
                joins[workflow] = JoinExpiry(step, deployed[workflow].definition, before)
            if workflow in joins and table is PENDING:
                joins[workflow].stop_awaiting(rest)
            elif workflow in joins:
                joins[workflow].expire(*rest.split("/", 1))
        elif table is SEEN_IDS and row is True:  # its age counts from now on
            is_repeat(step, key)
        elif _time_of(table, key, row) < before:
            step.delete(table, key)


def _time_of(table: Table[Any], key: str, row: Any) -> datetime:
    if table is SEEN_IDS:
        return datetime.fromtimestamp(row, UTC)
    if table is deadlines.MET:  # one is left over if a deploy has changed the deadline
        return datetime.fromisoformat(key.partition("/")[2])
    if table is SPANS:
        return cast(Span, row).last
    return cast(LastUpdate, row).time


def _first_unread(step: Step, deployed: Mapping[str, Deployed]) -> Iterator[tuple[str, int]]:
    """Each topic that a workflow reads, with the first offset that it needs if that is local."""
    for name, each in deployed.items():
        for source in each.definition.trigger.sources:
            if isinstance(source, Topic) and source.servers is None:
                position = step.get(POSITIONS, f"{name}/{source}")
                yield source.name, position.consumed.get(0, 0) if position else 0


def _continue_later(step: Step, work: Expire) -> None:
    step.set_timer(f"#{work.request.request}", step.now, work)
