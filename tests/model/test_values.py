"""Durations, parameters and JSON data, as users type them."""

import enum
import json
from datetime import date, timedelta
from typing import Literal

import pytest

from headrace.authoring.parameters import parameters_of
from headrace_model.durations import describe_duration, parse_duration
from headrace_model.errors import BadValue
from headrace_model.params import parse_params, resolve_params
from headrace_model.values import to_json


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1h 30m", 5400), ("250ms", 0.25), (1.5, 1.5), ("2", 2)],
)
def test_durations(given, seconds):
    assert parse_duration(given) == timedelta(seconds=seconds)


@pytest.mark.parametrize("given", ["", "1h30", "1M", "soon", -1, True, float("nan"), 1e30, None])
def test_what_is_not_a_duration(given):
    with pytest.raises(BadValue, match="1h30m"):
        parse_duration(given)


def signature(
    zip_code: str = "",
    rows: int = 0,
    ratio: float = 0.5,
    dry=False,
    day: date | None = None,
    mode: Literal["full", "delta"] = "full",
    ids: list[int] = (),
): ...


def typed(**texts):
    declared = parameters_of(signature)
    resolved = json.loads(resolve_params(declared, parse_params(declared, texts)))
    return {name: resolved[name] for name in texts}


def test_text_is_read_by_the_declared_type_so_that_text_stays_text():
    assert typed(
        zip_code="007", rows="007", ratio="1", dry="True", day="2026-03-01", ids="[1]"
    ) == {
        "zip_code": "007",
        "rows": 7,
        "ratio": 1.0,
        "dry": True,
        "day": "2026-03-01",
        "ids": [1],
    }


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"rows": "1.5"}, "'rows' must be a whole number, not '1.5'"),
        ({"ratio": "0,5"}, "must be a number"),
        ({"ratio": "nan"}, "is nan"),
        ({"dry": "maybe"}, "true or false"),
        ({"day": "01/02/2026"}, "such as 2026-03-01"),
        ({"mode": "fast"}, "one of 'full', 'delta'"),
        ({"ids": '["1"]'}, "items are each a whole number"),
        ({"row": "1"}, "Did you mean 'rows'"),
        ({"zip_code": "x" * 300_000}, "limit of 256 KiB"),
    ],
)
def test_a_wrong_parameter_is_named(texts, message):
    with pytest.raises(BadValue, match=message):
        typed(**texts)


def test_subclasses_and_tuples_become_plain_json():
    colour = enum.StrEnum("Colour", ["red"])
    assert (
        to_json({colour.red: (colour.red, 10**30, 0.1)}, "It") == b'{"red":["red",%d,0.1]}' % 10**30
    )


ENDLESS = []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, {2}]}, r"the part at \['rows'\]\[1\] is of type set"),
        ({1: "a"}, "has the key 1"),
        (date(2026, 3, 1), "it is of type date"),
        (float("inf"), "is inf"),
        (b"bytes", "type bytes"),
        ("\udcff", "not valid Unicode"),
        (ENDLESS, "contains itself"),
        ("x" * 2**24, "past the limit of 16 MiB"),
    ],
    ids=lambda value: str(value)[:12].encode(errors="replace").decode(),
)
def test_what_would_not_come_back_the_same_is_refused(value, message):
    with pytest.raises(BadValue, match=message):
        to_json(value, "It")


def test_a_duration_is_rounded_before_it_is_split():
    assert describe_duration(timedelta(seconds=119.7)) == "2m"
