"""Lists the blobs that the state refers to, so that a prune leaves them.

It takes a bounded number of rows at a time, and other input is handled between two steps. Events
that move to another row meanwhile are packed again, into a blob that is too new to be pruned.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from headrace_events.messages.operations import AskTriggerBlobs
from headrace_events.messages.payloads import Payload
from headrace_events.processor.step import Step, Table
from headrace_trigger.core import files, held_runs
from headrace_trigger.core.by_key import group_rows
from headrace_trigger.core.by_partition.join_runs import RELEASES, TO_CHECK
from headrace_trigger.core.by_partition.pending_store import BATCHES, CONSUMED
from headrace_trigger.core.paused_events import HELD

_ROWS_PER_STEP = 500
# Each with the payloads of one of its rows.
_TABLES: tuple[tuple[Table[Any], Callable[[Any], Iterable[Payload]]], ...] = (
    (HELD, lambda held: [held.events]),
    (files.PARTS, list),
    (group_rows.PARTS, lambda part: [part]),
    (BATCHES, lambda batch: [batch]),
    (CONSUMED, lambda batch: [batch]),
    (RELEASES, dict.values),
    (TO_CHECK, dict.values),
    (held_runs.PARTS, lambda part: [part]),
)
_FOUND = Table("blobs-found", frozenset[str])  # request/step -> ids of blobs


class ListBlobs(Struct, frozen=True, tag=True):
    """Go on from the key `start` of one of the tables."""

    request: AskTriggerBlobs
    table: int = 0
    start: str = ""
    steps: int = 0


def on_request(step: Step, request: AskTriggerBlobs) -> None:
    _continue_later(step, ListBlobs(request))  # by then, all that has come is read


def list_blobs(step: Step, work: ListBlobs) -> None:
    request, found = work.request, set[str]()
    if rest := next(islice(_visit(step, work, found), _ROWS_PER_STEP, None), None):
        if found:
            step.put(_FOUND, f"{request.request}/{work.steps}", frozenset(found))
        return _continue_later(step, ListBlobs(request, *rest, work.steps + 1))
    for key, ids in list(step.scan(_FOUND, f"{request.request}/")):
        found |= ids
        step.delete(_FOUND, key)
    return step.reply(request, sorted(found))


def _visit(step: Step, work: ListBlobs, found: set[str]) -> Iterator[tuple[int, str]]:
    """Before it deals with each row, it gives that row's table and key."""
    for number, (table, payloads_of) in enumerate(_TABLES[work.table :], work.table):
        for key, row in step.scan(table, start=work.start if number == work.table else ""):
            yield number, key
            found.update(each.blob.id for each in payloads_of(row) if each.blob)


def _continue_later(step: Step, work: ListBlobs) -> None:
    step.set_timer(f"#{work.request.request}", step.now, work)
