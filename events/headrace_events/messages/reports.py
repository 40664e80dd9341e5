"""Reports are blobs of their run. An attempt lists its own among its named values."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from headrace_events.messages.payloads import Blob
from headrace_model.values import REPORTS

MARKDOWN, TABLE, SVG = "text/markdown", "application/json", "image/svg+xml"


class StoredReport(Struct, frozen=True):
    title: str
    media_type: str
    blob: Blob


class ReportTable(Struct, frozen=True):
    """The content of a table's report."""

    columns: list[str]
    rows: list[list[str]]  # the first ones
    total_rows: int


def reports_in(values: Mapping[str, Any] | None) -> list[StoredReport]:
    return (
        msgspec.convert(values[REPORTS], list[StoredReport]) if values and REPORTS in values else []
    )
