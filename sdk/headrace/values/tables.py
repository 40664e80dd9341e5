"""Writes and reads pandas, Polars and Arrow tables as Arrow IPC files."""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.extras import importing
from headrace.values.references import TableHost, TableReference, reference_in
from headrace.values.shapes import library_type
from headrace_model.errors import BadValue, UsageError
from headrace_model.values import TABLE

try:
    with importing("tables"):
        import pyarrow
except UsageError as problem:
    raise BadValue(f"{problem} Or add pyarrow to the project's requirements.") from None

_HEAD_ROWS, _HEAD_COLUMNS, _CELL_LENGTH = 5, 12, 40
_BATCH_ROWS = 65536
_SEARCHED_AT_ONCE = 2**20  # characters
_NOTES = b"headrace"  # in a schema's metadata, what Arrow would lose of a table
_UNNAMED = "values"
_REFUSALS = (pyarrow.ArrowException, AssertionError, OverflowError, TypeError, ValueError)


def refer_to(value: Any, what: str, host: TableHost | None) -> Any:
    """Store a table. Raises TypeError or ValueError if it would not come back the same."""
    type_name = library_type(type(value)) or ""
    table = _to_arrow(value, type_name)
    reference = _described(table, type_name)
    if host is None:
        sink = pyarrow.BufferOutputStream()
        _write(table, sink)
        reference = replace(reference, inline=sink.getvalue().to_pybytes())
    else:
        if host.holds_secret("") is not None and any(map(host.holds_secret, _texts_of(table))):
            raise BadValue(
                f"{what} holds a secret in a table, which would be stored for anyone to read. "
                "Pass on the secret's name, and call secret() in the task that needs it."
            )
        with pyarrow.OSFile(str(file := host.new_file()), "wb") as sink:
            _write(table, sink)
        reference = host.keep_table(file, reference, what)
    return {TABLE: msgspec.to_builtins(reference)}


def load(data: Any, type_name: str | None, host: TableHost | None) -> Any:
    """As the type that is asked for, or else the one that it had."""
    if (reference := reference_in(data)) is None:
        return data
    if reference.inline is not None:
        source = pyarrow.BufferReader(reference.inline)
    elif host is None:
        raise BadValue("A stored table can be read only inside a task.")
    else:
        source = pyarrow.OSFile(str(host.fetch_table(reference, copy := host.new_file())))
        copy.unlink(missing_ok=True)
    with source:
        return _from_arrow(pyarrow.ipc.open_file(source).read_all(), type_name or reference.type)


def _write(table: Any, sink: Any) -> None:
    options = pyarrow.ipc.IpcWriteOptions(compression="zstd", unify_dictionaries=True)
    with pyarrow.ipc.new_file(sink, table.schema, options=options) as writer:
        if table.num_rows:
            writer.write_table(table, _BATCH_ROWS)
        else:  # with no batch at all, it would lose its categories
            columns = [each.combine_chunks() for each in table.columns]
            writer.write_batch(pyarrow.RecordBatch.from_arrays(columns, schema=table.schema))


def _to_arrow(value: Any, type_name: str) -> Any:
    library, _, kind = type_name.partition(".")
    if library == "pyarrow":
        return value
    if type(value) is not getattr(import_module(library), kind):
        raise TypeError(f"it would come back as a {type_name}. Convert it to that.")
    if library == "polars":
        frame = value.to_frame(value.name or _UNNAMED) if kind == "Series" else value
        if any(each.is_object() for each in frame.dtypes):
            raise TypeError("it has a column of Python objects.")
        table = frame.to_arrow()
        if (back := _from_arrow(table, "polars.DataFrame")).schema != frame.schema:
            raise TypeError(f"its columns would come back as {back.schema}.")
        is_unnamed = kind == "Series" and not value.name
        return _with_notes(table, {"is_unnamed": True}) if is_unnamed else table
    try:
        return _checked_pandas(value)
    except _REFUSALS as problem:
        cause = str(problem).partition("\n")[0]  # the rest shows cells
    for name, column in value.items() if kind == "DataFrame" else ():
        try:
            _checked_pandas(column.reset_index(drop=True))
        except _REFUSALS:
            raise TypeError(
                f"Arrow cannot hold its column {name!r} as it is. Give the column one plain type, "
                "as .astype(str) does."
            ) from None
    raise TypeError(f"Arrow cannot hold it as it is ({cause[:200].rstrip('.')}).")


def _checked_pandas(value: Any) -> Any:
    from pandas import testing

    with warnings.catch_warnings(action="ignore"):  # the comparison finds what they warn of
        table = _from_pandas(value)
        if value.ndim == 1:
            back = _from_arrow(table, "pandas.Series")
            testing.assert_series_equal(value, back, check_exact=True, check_freq=False)
        else:
            back, labels = _from_arrow(table, "pandas.DataFrame"), value.shape[1] and "equiv"
            testing.assert_frame_equal(
                value, back, check_column_type=labels, check_exact=True, check_freq=False
            )
    return table


def _from_pandas(value: Any) -> Any:
    notes = {"freq": getattr(value.index, "freqstr", None)}
    if value.ndim == 1:
        notes["is_unnamed"] = value.name is None
        value = value.to_frame(_UNNAMED if value.name is None else value.name)
    notes["objects"] = [n for n, dtype in enumerate(value.dtypes) if str(dtype) == "object"]
    return _with_notes(pyarrow.Table.from_pandas(value), notes)


def _with_notes(table: Any, notes: dict[str, Any]) -> Any:
    metadata = (table.schema.metadata or {}) | {_NOTES: json.dumps(notes)}
    return table.replace_schema_metadata(metadata)


def _from_arrow(table: Any, type_name: str) -> Any:
    library, _, kind = type_name.partition(".")
    if library not in ("pandas", "polars"):
        return table
    try:
        module = import_module(library)
    except ImportError:
        raise BadValue(f"A {type_name} needs {library}, which is not installed here.") from None
    frame = module.from_arrow(table) if library == "polars" else _to_pandas(table, module)
    if kind != "Series":
        return frame
    if frame.shape[1] != 1:
        raise TypeError(f"Expected one column, got {frame.shape[1]}")
    name = None if _notes(table).get("is_unnamed") else frame.columns[0]
    if library == "polars":
        return frame.to_series().rename(name or "")
    return frame.iloc[:, 0].rename(name)


def _notes(table: Any) -> Any:
    return json.loads((table.schema.metadata or {}).get(_NOTES, "{}"))


def _to_pandas(table: Any, pandas: Any) -> Any:
    frame, notes = table.to_pandas().copy(), _notes(table)  # Arrow's own memory is read-only
    # Notes on columns that someone has since changed in Arrow no longer hold.
    described = (table.schema.pandas_metadata or {}).get("columns", [])
    if [each["field_name"] for each in described] != table.column_names:
        return frame
    for n in notes.get("objects", ()):  # or lists would be arrays, and whole numbers floats
        frame.isetitem(n, pandas.Series(table.column(n).to_pylist(), frame.index, dtype=object))
    if notes.get("freq") and frame.index.inferred_freq in (notes["freq"], None):
        with suppress(ValueError, AttributeError):
            frame.index.freq = notes["freq"]
    return frame


def _described(table: Any, type_name: str) -> TableReference:
    shown = table.select(range(min(table.num_columns, _HEAD_COLUMNS))).slice(0, _HEAD_ROWS)
    columns = [(_clipped(each.name), _clipped(each.type)) for each in shown.schema]
    head = [[_cell(column[n]) for column in shown.columns] for n in range(shown.num_rows)]
    return TableReference(type_name, table.num_rows, table.num_columns, table.nbytes, columns, head)


def _cell(scalar: Any) -> str:
    try:
        return _clipped(scalar.as_py()) if scalar.is_valid else ""
    except (ValueError, OverflowError):  # a time that Python cannot hold
        return _clipped(scalar.value)


def _clipped(value: object) -> str:
    text = str(value)
    return text if len(text) <= _CELL_LENGTH else f"{text[: _CELL_LENGTH - 3]}..."


def _texts_of(table: Any) -> Iterator[str]:
    """All its text and bytes, in pieces that split no cell."""
    yield table.schema.to_string(truncate_metadata=False, element_size_limit=2**30)
    for batch in table.to_batches(_BATCH_ROWS):
        piece, length = list[str](), 0
        for cell in (cell for column in batch.columns for cell in _text_cells(column)):
            piece.append(cell.decode(errors="replace") if isinstance(cell, bytes) else cell or "")
            if (length := length + len(piece[-1])) > _SEARCHED_AT_ONCE:
                yield "\0".join(piece)
                piece, length = [], 0
        yield "\0".join(piece)


def _text_cells(array: Any) -> Iterator[Any]:
    if isinstance(array, pyarrow.DictionaryArray):
        yield from _text_cells(array.dictionary)
    elif isinstance(array, pyarrow.ExtensionArray):
        yield from _text_cells(array.storage)
    elif isinstance(array, pyarrow.StructArray | pyarrow.UnionArray):
        for n in range(array.type.num_fields):
            yield from _text_cells(array.field(n))
    elif isinstance(array, pyarrow.MapArray | pyarrow.RunEndEncodedArray):
        yield from _text_cells(array.values)
    elif array.type.num_fields:
        yield from _text_cells(array.flatten())
    elif "string" in str(array.type) or "binary" in str(array.type):
        yield from set(array.to_pylist())
