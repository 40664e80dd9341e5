"""Values become JSON and come back the same, or are refused by name."""

import enum
import json
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, NewType, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.values.passing import give, note_on, shape_in, take
from headrace.values.shapes import ANY, shape_of
from headrace_model.errors import BadValue


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Planet(enum.Enum):
    MARS = (6.4e23, 3.4e6)


class Point(NamedTuple):
    x: int
    on: date


@dataclass(frozen=True)
class Line:
    price: Decimal
    file: Path | None = None


@dataclass
class Order:
    lines: list[Line]
    parent: "Order | None" = None
    extra: Any = None
    tags: set[str] = field(default_factory=set)


@dataclass
class RushOrder(Order):
    by: date | None = None


class Cat(msgspec.Struct, tag=True, rename="camel", frozen=True):
    born_on: date


class Dog(msgspec.Struct, tag=True, array_like=True):
    born_on: date


class Row(TypedDict):
    day: date


DAY = date(2026, 3, 1)
PARIS = ZoneInfo("Europe/Paris")
NO_ANNOTATION = object()


def passed(value, annotation=NO_ANNOTATION):
    """By the giver's annotation, or with none, as `set` and `get` pass it."""
    shape = shape_of(annotation)
    given = give(value, "It", giver=SimpleNamespace(returns=shape, takings=lambda key: ()))
    if annotation is NO_ANNOTATION:
        shape = shape_in(json.loads(json.dumps(note_on(given.shape))), "It", globals())
    return take(json.loads(given.json), "It", ANY, shape)


def exact(value):
    """Equal only for values of the same types throughout."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(exact(each)) for each in value)
    if isinstance(value, list | tuple):
        return type(value), list(map(exact, value))
    if isinstance(value, dict):
        return dict, list(map(exact, value.items()))
    if hasattr(value, "__dataclass_fields__"):
        return type(value), exact(vars(value))
    if isinstance(value, datetime):
        return datetime, value.isoformat(), getattr(value.tzinfo, "key", None)
    return type(value), repr(value)


ZONES = st.sampled_from([None, UTC, PARIS, timezone(timedelta(hours=-9, minutes=-30))])
LEAVES = [
    (int, st.integers()),
    (str, st.text('aé"\n\U0001f600')),
    (bool, st.booleans()),
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (date, st.dates()),
    (datetime, st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES)),  # noqa: DTZ001
    (time, st.times().map(lambda each: each.replace(fold=0))),
    (timedelta, st.timedeltas()),
    (Decimal, st.decimals(allow_nan=False)),
    (UUID, st.uuids()),
    (Path, st.text("ab/. é").map(Path)),
    (bytes, st.binary()),
    (Colour, st.sampled_from(Colour)),
    (Access, st.integers(0, 3).map(Access)),
    (Point, st.builds(Point, st.integers(), st.dates())),
    (Cat, st.builds(Cat, st.dates())),
]
KEYS = [each for each in LEAVES if each[0] in (str, int, date, UUID, Colour, Path)]


def record_of(first, second):
    cls = make_dataclass("Pair", [("a", first[0]), ("b", second[0])])
    return cls, st.builds(cls, first[1], second[1])


def nested(inner):
    return st.one_of(
        inner.map(lambda it: (list[it[0]], st.lists(it[1], max_size=3))),
        inner.map(lambda it: (tuple[it[0], ...], st.lists(it[1], max_size=3).map(tuple))),
        inner.map(lambda it: (it[0] | None, st.none() | it[1])),
        st.sampled_from(LEAVES).map(lambda it: (set[it[0]], st.sets(it[1], max_size=3))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(
            lambda key, it: (dict[key[0], it[0]], st.dictionaries(key[1], it[1], max_size=3)),
            st.sampled_from(KEYS),
            inner,
        ),
        st.builds(record_of, inner, inner),
    )


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.recursive(st.sampled_from(LEAVES), nested, max_leaves=6), st.data())
def test_nested_typed_values_come_back_exactly_by_either_annotation(typed, data):
    annotation, values = typed
    value = data.draw(values)

    assert exact(passed(value, annotation)) == exact(value)
    by_taker = take(json.loads(give(value, "It").json), "It", shape_of(annotation))
    assert exact(by_taker) == exact(value)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (Order([Line(Decimal("1.10"), Path("/a"))], Order([]), tags={"b", "a"}), Order),
        ([Cat(DAY), Dog(DAY)], list[Cat | Dog]),
        ({"day": DAY, "more": 1}, Row),
        (DAY, Annotated[NewType("Day", date), "a note"]),
        (Planet.MARS, Planet),
        ([DAY, 3], list[date | int]),
        ({"a": (DAY, 1), "b": {2: frozenset([Colour.RED])}, "c": "x"}, NO_ANNOTATION),
        ([PurePosixPath("a"), bytearray(b"x"), Line(Decimal(1))], NO_ANNOTATION),
    ],
)
def test_other_forms(value, annotation):
    assert exact(passed(value, annotation)) == exact(value)


def test_the_json_is_what_a_subscriber_would_expect():
    order = Order([Line(Decimal("1.10"), Path("/a"))], tags={"b", "c", "a"})
    assert json.loads(give([order, DAY, Colour.RED, b"\xff"], "It").json) == [
        {
            "lines": [{"price": "1.10", "file": "/a"}],
            "parent": None,
            "extra": None,
            "tags": ["a", "b", "c"],
        },
        "2026-03-01",
        "red",
        "/w==",
    ]


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        ({"a": [object()]}, Any, r"the part at \['a'\]\[0\] is of type object"),
        (Order([], extra=DAY), Order, r"\['extra'\] is of type date, but would be a str"),
        (RushOrder([]), Order, "is of type RushOrder, but would be a Order"),
        (datetime(2026, 3, 1, tzinfo=UTC), date, "cannot be rebuilt as date"),
        ([Path("a")], list[Path | str], "is of type PosixPath, but would be a str"),
        ({1: "a", "1": "b"}, Any, "keys of several types"),
        ({(1, 2): "a"}, Any, "cannot be written as text"),
        ((DAY, float("nan")), Any, r"\[1\] is nan"),
    ],
)
def test_what_would_not_come_back_the_same_is_refused(value, annotation, message):
    with pytest.raises(BadValue, match=message):
        passed(value, annotation)


@pytest.mark.parametrize(
    ("data", "annotation"),
    [
        ("5", int),
        (1, float),
        ([1, None], list[str]),
        ({"a": 1}, SimpleNamespace),
        ("a", Path | str),
        (None, Order),
    ],
)
def test_plain_data_is_not_held_to_an_annotation_that_rebuilds_nothing(data, annotation):
    assert exact(take(data, "It", shape_of(annotation))) == exact(data)


@pytest.mark.parametrize(
    ("moment", "text"),
    [
        (datetime(2026, 10, 25, 2, 30, tzinfo=PARIS), "2026-10-25T02:30:00+02:00"),
        (datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1), "2026-10-25T02:30:00+01:00"),
        (datetime(2026, 3, 29, 2, 30, tzinfo=PARIS), "2026-03-29T02:30:00+01:00"),  # skipped
    ],
)
def test_a_datetime_keeps_its_zone(moment, text):
    assert json.loads(give(moment, "It").json) == f"{text}[Europe/Paris]"
    hints = [("by", dict[datetime, list[datetime | None]]), ("note", str)]
    holder = make_dataclass("Holder", hints)
    value = holder({moment: [moment, None]}, f"{text}[Europe/Paris]")
    assert exact(passed(value, holder)) == exact(value)
    assert exact(passed({moment: moment})) == exact({moment: moment})


def test_a_zone_that_cannot_be_kept_is_refused():
    import pydantic

    class Summer(tzinfo):
        def utcoffset(self, moment):
            return moment and timedelta(hours=1 + (3 < moment.month < 11))

    model = pydantic.create_model("Model", at=datetime)
    moment = datetime(2026, 3, 1, tzinfo=PARIS)
    for value in (moment.replace(tzinfo=Summer()), moment.timetz(), model(at=moment)):
        with pytest.raises(BadValue, match="would lose its time zone"):
            passed(value, type(value))
    with pytest.raises(BadValue, match="No time zone is named 'Europe/Nowhere'"):
        take("2026-03-01T00:00:00+01:00[Europe/Nowhere]", "It", shape_of(datetime))


def test_a_note_cannot_name_anything_to_import_or_call():
    with pytest.raises(BadValue, match="does not import by that name"):
        shape_in("Popen", "It", {"Popen": subprocess.Popen})


def test_pydantic_models():
    import pydantic

    class Inner(pydantic.BaseModel):
        due_on: date = pydantic.Field(alias="dueOn")

    class Model(pydantic.BaseModel, strict=True):
        inner: list[Inner]
        price: Decimal
        password: pydantic.SecretStr | None = None

    holder = make_dataclass("Holder", [("model", Model)])
    model = Model(inner=[Inner(dueOn=DAY)], price=Decimal("1.10"))
    assert passed(model, Model) == model
    assert passed(holder(model), holder) == holder(model)
    with pytest.raises(BadValue, match=r"\['password'\] is a SecretStr that would come back"):
        passed(model.model_copy(update={"password": pydantic.SecretStr("x")}), Model)


def test_numpy_values():
    import numpy as np
    from numpy.typing import NDArray

    arrays = [
        np.arange(6).reshape(2, 3),
        np.array([0.1, np.nan]),
        np.array([0.1], "float32"),
        np.zeros((0, 2), "uint8"),
        np.array(["2026-03-01"], "datetime64[D]"),
        np.array(["a"], "U9"),
        np.array(3),
    ]
    scalars = [np.int8(3), np.float32(0.1), np.True_, np.datetime64(DAY), np.timedelta64(1, "ns")]
    for value in (*arrays, *scalars):
        assert exact(passed(value, type(value))) == exact(passed(value)) == exact(value)
    assert give([np.arange(2), np.True_], "It").json == b"[[0,1],true]"
    assert exact(passed(np.int64(3), int)) == exact(3)
    assert take([1], "It", shape_of(NDArray[np.float32])).dtype == np.float32
    with pytest.raises(BadValue, match="its dtype is object"):
        passed(np.array([{}]))


def test_pandas_tables():
    import pandas as pd

    frame = pd.DataFrame(
        {
            "n": [1, 2],
            "x": [0.5, float("nan")],
            "text": ["a", None],
            "maybe": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["b", "a"], ordered=True),
            "at": pd.to_datetime(["2026-03-01", None]).tz_localize("Europe/Paris"),
            "lists": [[1], []],
            "price": [Decimal("1.10"), None],
        }
    )
    by_day = frame.set_axis(pd.date_range(DAY, periods=2))
    grouped = frame.groupby(["n", "kind"]).agg({"x": ["sum", "max"]})
    for each in (frame, by_day, grouped, frame[:0], pd.DataFrame([[1, 2]]), pd.DataFrame()):
        pd.testing.assert_frame_equal(passed(each), each, check_column_type=each.size and "equiv")
    for each in (frame.n, frame.n.rename(None), frame.kind.value_counts()):
        pd.testing.assert_series_equal(passed(each), each)
    back = passed(frame)
    back.loc[0, "n"] = 5
    assert back.n.tolist() == [5, 2]
    assert passed(frame["at"][0], pd.Timestamp) == passed(frame["at"][0]) == frame["at"][0]
    assert str(passed(frame["at"][0], pd.Timestamp).tz) == "Europe/Paris"
    with pytest.raises(BadValue, match="its column 'mixed'"):
        passed(pd.DataFrame({"mixed": [1, "a"]}))
    with pytest.raises(BadValue, match="its column 'ragged'"):
        passed(pd.DataFrame({"ragged": [{"a": 1}, {"b": 2}]}))


def test_polars_and_arrow_tables_and_the_takers_choice_of_library():
    import polars as pl
    import pyarrow as pa

    kinds = pl.Series(["a", None], dtype=pl.Enum(["b", "a"]))
    frame = pl.DataFrame({"n": [1, None], "kind": kinds, "deep": [{"a": [DAY]}, None]})
    frame = frame.with_columns(label=pl.col("kind").cast(pl.String).cast(pl.Categorical))
    assert passed(frame).equals(frame)
    assert passed(frame).schema == frame.schema
    assert passed(kinds).equals(kinds, check_dtypes=True, check_names=True)
    table = pa.table(
        {"at": pa.array([1, None], pa.timestamp("s")), "n": [1, 2]}, metadata={"a": "b"}
    )
    holder = make_dataclass("Holder", [("rows", pa.Table)])
    assert passed(holder(table), holder).rows.equals(table, check_metadata=True)
    as_polars = take(json.loads(give(table, "It").json), "It", shape_of(pl.DataFrame))
    assert as_polars.get_column("n").to_list() == [1, 2]
    with pytest.raises(BadValue, match=r"\.collect"):
        passed(frame.lazy())


def test_no_library_is_imported_until_it_is_used():
    program = """if True:
        import datetime, sys, headrace_runner.worker.attempt, headrace.values.passing as passing
        passing.give({datetime.date.max}, "It")
        print({"numpy", "pandas", "polars", "pyarrow", "pydantic"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"
