"""What the planner stores for `wait_for_event` and `cancel_on`.

A source is named by its text, with its filter and key, so runs of different versions of a workflow
share the events of a trigger only if they mean the same by it.
"""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from headrace_events.messages.payloads import Payload
from headrace_events.processor.step import Table
from headrace_model.address import Address
from headrace_model.names import derive_id
from headrace_planner.core.work_items import CheckEvents


class KeptEvent(Struct, frozen=True):
    id: str
    name: str
    time: datetime
    data: Payload
    position: tuple[int, int] | None = None


class Expiring(Struct, frozen=True):
    """Events that were read together, and expire together."""

    due: datetime  # in steady time
    wanted_until: datetime  # a run whose own event is later does not look back to any of them
    rows: tuple[str, ...]


class Reading(Struct, frozen=True):
    """How far the trigger service has read a source."""

    until: datetime | None = None  # every event that came by then has reached the planner
    is_asked: bool = False


class Taken(Struct, frozen=True):
    """The event that ended a wait, which the later waits of its run pass over."""

    by: Address
    name: str
    id: str


KEPT = Table("kept", KeptEvent)  # key prefix/time/number
KEPT_BLOBS = Table("kept-blob", str)  # the same, for those whose data is a blob
KEPT_COUNTS = Table("kept-count", int)  # workflow -> the number of its next event
EXPIRING = Table("expiring", Expiring)  # workflow/time/number
# Whom to tell of a new event (key prefix/instance), or once a source has been read up to a time
# (reading prefix/time/instance).
LISTENERS = Table("listener", CheckEvents)
READINGS = Table("reading", Reading)  # source prefix
TAKEN = Table("taken", Taken)  # run id/key/instance
UNFINISHED = Table("unfinished", datetime)  # workflow/time/run id -> when its first event came


def source_prefix(workflow: str, source: str) -> str:
    return f"{workflow}/{derive_id(source)}/"


def key_prefix(workflow: str, source: str, key: str) -> str:
    return f"{source_prefix(workflow, source)}{quoted(key)}/"


def reading_prefix(workflow: str, source: str) -> str:
    return f"{source_prefix(workflow, source)}read/"


def quoted(key: str) -> str:
    """So that no key is the start of another, whatever it holds."""
    return msgspec.json.encode(key).decode()


def time_in(row: str) -> datetime:
    """The `sortable` time that the row starts with."""
    return datetime.fromisoformat(row.partition("/")[0])


def sortable(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")
