"""What stands in JSON data for a table. It can be shown without the table being read."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Protocol

import msgspec
from msgspec import Meta, Struct

from headrace_events.messages.payloads import Blob, run_of
from headrace_model.values import TABLE

_STORED_NAME = r"(?!\.\./)[\w.-]+/\w+/[0-9a-f]{32}\.arrow"  # a namespace, a run's id, and a file


class TableReference(Struct, frozen=True, omit_defaults=True):
    """One of `blob`, `stored` and `inline` gives the table, as an Arrow IPC file."""

    type: str  # one of TABLE_TYPES
    rows: int
    width: int
    size: int  # in memory
    columns: list[tuple[str, str]]  # the names and types of the first few
    head: list[list[str]]  # the start of the first few cells
    blob: Blob | None = None
    stored: Annotated[str, Meta(pattern=f"^{_STORED_NAME}$")] | None = None  # in `value_store`
    inline: bytes | None = None  # for a literal or a parameter, which no task has stored

    @property
    def run_id(self) -> str | None:
        """The run with which the table is pruned."""
        return run_of(self.blob.id) if self.blob else self.stored and self.stored.split("/")[1]

    def __str__(self) -> str:
        rows, columns = "row" if self.rows == 1 else "rows", "column" + "s" * (self.width != 1)
        return f"a table of {self.rows:,} {rows} and {self.width:,} {columns}"


class TableHost(Protocol):
    """What storing tables asks of the process that runs the task."""

    has_references: bool  # something that it has loaded may refer to a table

    def holds_secret(self, text: str) -> bool | None: ...  # None if there are no secrets
    def new_file(self) -> Path: ...
    def keep_table(self, file: Path, reference: TableReference, what: str) -> TableReference: ...
    def fetch_table(self, reference: TableReference, copy: Path) -> Path: ...


def reference_in(data: Any) -> TableReference | None:
    if isinstance(data, dict) and TABLE in data:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(data[TABLE], TableReference)
    return None


def tables_in(data: Any, place: str = "") -> Iterator[tuple[str, TableReference]]:
    """Each with its subscripts."""
    if reference := reference_in(data):
        yield place, reference
    elif isinstance(data, dict | list):
        for step, each in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(each, dict | list):
                yield from tables_in(each, f"{place}[{step!r}]")


def in_brief(json: str) -> str:
    """JSON to show on one line, with each table in words."""
    if TABLE not in json:
        return json
    data = msgspec.json.decode(json)
    if reference := reference_in(data):
        return str(reference)
    return msgspec.json.encode(with_tables_as(str, data)).decode()


def with_tables_as(change: Callable[[TableReference], Any], data: Any) -> Any:
    if reference := reference_in(data):
        return change(reference)
    if isinstance(data, dict):
        return {key: with_tables_as(change, each) for key, each in data.items()}
    return [with_tables_as(change, each) for each in data] if isinstance(data, list) else data
