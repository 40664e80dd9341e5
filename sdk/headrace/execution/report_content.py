"""Turns what a task reports into Markdown, a table of text, or an image."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from headrace.values.shapes import TABLE_TYPES, field_names, library_type
from headrace_events.messages.reports import MARKDOWN, SVG, TABLE, ReportTable
from headrace_model import limits
from headrace_model.errors import BadValue

_IMAGES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    SVG: rb"(\xef\xbb\xbf)?\s*((?><!--.*?-->|<[?!][^>]*>)\s*){0,9}<svg[\s>]",
}
_CHOICES = (
    "Give Markdown text, a table, a list of dicts or dataclasses, a Matplotlib figure, or a PNG, "
    "JPEG, GIF, WebP or SVG image as bytes or a Path."
)


class Content(NamedTuple):
    media_type: str
    data: bytes


def content_of(given: Any) -> Content:
    content = _converted(given)
    _require_size(len(content.data))
    return content


def _require_size(size: int) -> None:
    if size > limits.REPORT_BYTES:
        raise BadValue(
            f"The report is {size:,} bytes, past the limit of "
            f"{limits.describe_size(limits.REPORT_BYTES)}. Write it to storage, and report a link."
        )


def _converted(given: Any) -> Content:
    if isinstance(given, str):
        return _image(text := given.encode(errors="replace"), [SVG]) or Content(MARKDOWN, text)
    if isinstance(given, Path):
        _require_size(given.stat().st_size)
        return _converted(_text_of(given) if given.suffix.lower() == ".md" else given.read_bytes())
    if isinstance(given, bytes):
        if image := _image(given, _IMAGES):
            return image
        raise BadValue(f"The report's data is not an image. {_CHOICES}")
    if (library := library_type(type(given))) in TABLE_TYPES:
        return _frame(given, library or "")
    if isinstance(given, list | tuple) and not field_names(type(given)):
        return _records(given)
    if isinstance(given, Mapping) or field_names(type(given)):
        fields = _fields(given)
        return _table(["name", "value"], list(fields.items()), len(fields))
    if hasattr(figure := getattr(given, "figure", given), "savefig"):  # also of Axes, and seaborn
        figure.savefig(file := io.BytesIO(), format="png", bbox_inches="tight")
        return _converted(file.getvalue())
    for method in ("_repr_png_", "_repr_svg_"):  # as notebooks ask
        if hasattr(given, method) and isinstance(drawn := getattr(given, method)(), str | bytes):
            return _converted(drawn)
    raise BadValue(f"A {type(given).__name__} cannot be reported. {_CHOICES}")


def _text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BadValue(f"{file} is not UTF-8. Save it as that, or report its text.") from None


def _image(data: bytes, media_types: Iterable[str]) -> Content | None:
    fitting = (each for each in media_types if re.match(_IMAGES[each], data, re.DOTALL))
    return Content(media_type, data) if (media_type := next(fitting, None)) else None


def _frame(frame: Any, library: str) -> Content:
    head = (
        frame[: limits.REPORT_ROWS] if "pandas" not in library else frame.head(limits.REPORT_ROWS)
    )
    head = head.to_frame() if library.endswith("Series") else head
    if library.startswith("polars"):
        return _table(head.columns, head.rows(), len(frame))
    if library.startswith("pyarrow"):
        rows = zip(*(column.to_pylist() for column in head.columns), strict=True)
        return _table(head.column_names, list(rows), len(frame))
    if any(head.index.names) or head.index.inferred_type != "integer":  # more than row numbers
        head = head.reset_index(allow_duplicates=True)
    cells = head.astype(object).where(head.notna(), None)
    return _table(head.columns, list(cells.itertuples(index=False)), len(frame))


def _records(records: Sequence[Any]) -> Content:
    head = [_fields(each) for each in records[: limits.REPORT_ROWS]]
    columns = list(dict.fromkeys(name for each in head for name in each))
    return _table(columns, [[each.get(name) for name in columns] for each in head], len(records))


def _fields(record: Any) -> Mapping[Any, Any]:
    if isinstance(record, Mapping):
        return record
    if (names := field_names(type(record))) is None:
        raise BadValue(f"A list of {type(record).__name__} cannot be reported. {_CHOICES}")
    return {name: getattr(record, name) for name in names}


def _table(columns: Iterable[Any], rows: Sequence[Iterable[Any]], total: int) -> Content:
    cells = [list(map(_cell, row)) for row in rows[: limits.REPORT_ROWS]]
    return Content(TABLE, msgspec.json.encode(ReportTable(list(map(_cell, columns)), cells, total)))


def _cell(value: Any) -> str:
    return "" if value is None else str(value).encode(errors="replace").decode()
