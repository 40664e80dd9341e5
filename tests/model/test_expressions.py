"""Expressions mean what they mean in a template, or fail where that would make a value up."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest

from headrace.templating.environment import Environment
from headrace_events.messages.work import Event
from headrace_model.errors import BadValue, DefinitionError
from headrace_model.event_rules import Evaluator
from headrace_model.expressions import compile_expression
from headrace_model.triggers import Rules

DATA = {
    "status": "Placed",
    "n": 7,
    "price": 2.5,
    "nothing": None,
    "tags": ["b", "A"],
    "items": [{"sku": {"id": "x"}, "n": 1}, {"sku": {"id": "y"}, "n": 2}],
    "keys": "k",
    "values": 3,
    "a b": {"c": True},
    "at": "2026-03-01T10:00:00Z",
}


def event(data=DATA, kind="topic"):
    now = datetime.now(UTC)
    return Event("e1", kind, "t", data, now, record_key={"id": 5}, headers={"x-type": "order"})


@pytest.mark.parametrize(
    "text",
    [
        "data.status == 'Placed' and not data.n != 7",
        "data.nothing or data.n",
        "1 < data.n <= 7 < 3",
        "[data.items[1].sku.id, data.keys, data.values, data.items.0.n]",
        "data['a b'].c is true",
        "data.nothing.deeper is none",
        "data.n + 1 - 2 * data.price / 2 // 1 % 3 + -data.n",
        "data.status + '!' ~ data.n ~ '/' ~ key.id",
        "data.status[1:3] ~ data.tags[-1] ~ data.status[::-1]",
        "data.n in (1, 7) and 'c' not in data.tags and 'n' in data",
        "{'a': data.n, 'b': [id, partition]}",
        "'big' if data.n > 5 else data.absent",
        "headers['x-type'] | upper | lower | replace('o', 'oo') | trim | length",
        "[data.absent | default(1), data.nothing | default(1), data.nothing | default(1, true)]",
        "[data.absent is defined, data.n is defined, data.absent is undefined]",
        "[data.tags | first, data.tags | last, data.tags | min, data.tags | max]",
        "data.items | map(attribute='n') | sum",
        "data.items | map(attribute='sku.id') | list | join(',')",
        "['42' | int, '4.9' | int, '4.5' | float, data.n | string, -3 | abs, 2.567 | round(1)]",
        "data.at | ds",
        "[data.n is odd, data.n is even, data.n is divisibleby 7, data.n is number]",
        "[data.n is integer, data.n is string, data is mapping, true is boolean, 0 is false]",
        "[data.status.startswith('P'), data.status.endswith(('x', 'd')), data.at.split('T')[0]]",
        "data.status.lower().upper().strip().replace('P', '') ~ data.get('absent', 'z')",
    ],
)
def test_an_expression_gives_what_a_template_would(text):
    sample = event()
    names = {
        "data": DATA,
        "id": "e1",
        "partition": None,
        "key": {"id": 5},
        "headers": sample.headers,
    }
    assert compile_expression(text).evaluate(sample) == Environment().compile_expression(text)(
        names
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data.a = 1", "Compare with =="),
        ("data.a && data.b", "combine with `and`"),
        ("data.a }} {{ data.b", "unexpected"),
        ("{{ data.a }}", "without the braces"),
        ("dta.a", "Did you mean 'data'"),
        ("data.a == null", "Did you mean 'none'"),
        ("status == 'x'", "A field is written data.status"),
        ("data.a | lenght", "Did you mean 'length'"),
        ("data.a is defind", "Did you mean 'defined'"),
        ("data.a.startsWith('x')", "Did you mean 'startswith'"),
        ("data.a | center(10000000000)", "no filter 'center'"),
        ("data.a.format(data)", "no method 'format'"),
        ("data.a | int(0)", "'int' does not take 1 arguments"),
        ("range(1000)", "cannot call a function"),
        ("9 ** 9 ** 9", r"cannot use \*\*"),
        ("1 if data.a", "needs an `else`"),
        ("(" * 900 + "1" + ")" * 900, "nested too deeply"),
        ("1" + "+1" * 900, "nested too deeply"),
        ("1" * 3000, "longer than"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_cause(text, message):
    with pytest.raises(DefinitionError, match=message):
        compile_expression(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data.absent == 1", "data has no field 'absent'"),
        ("data['a b'].items", r"data\['a b'\] has no field 'items'"),
        ("data.status.__class__", "data.status is text, and has no field '__class__'"),
        ("data.tags[2]", "data.tags is a list, and has no item 2"),
        ("data.status > 1", "not supported between"),
        ("data.status | int", "could not convert"),
        ("data.nothing | lower", "null cannot be used as text"),
        ("data.n / 0", "division by zero"),
        ("data.status * 10000000000", "text cannot be used as a number"),
        ("'%9999999999d' % 1", "text cannot be used as a number"),
        ("data.n | round(-1000000000)", "cannot round"),
        ("data.at" + " | replace('', data.at)" * 9, "more than 1,000,000 characters"),
        ("99999999999999999999 * " * 9 + "1", "too large"),
    ],
)
def test_an_expression_that_cannot_be_evaluated_fails_and_is_not_false(text, message):
    with pytest.raises(BadValue, match=message):
        Evaluator(Rules(where=(text,))).takes(event())


def key_of(value):
    return Evaluator(Rules(key="data.k")).key_of(event({"k": value}))


def test_a_key_is_text():
    assert list(map(key_of, [42, "42", 42.0, 4.5, True, " é "])) == [
        *["42"] * 3,
        "4.5",
        "true",
        " é ",
    ]


@pytest.mark.parametrize("value", [None, [1], {"a": 1}, "", "x" * 1001, "a\tb", "\0"])
def test_a_value_that_cannot_be_a_key_fails(value):
    with pytest.raises(BadValue, match=r"key_by\('data.k'\) failed: .*key"):
        key_of(value)


@pytest.mark.parametrize(
    ("text", "is_taken"),
    [
        ("data.status == 'x'", False),
        ("data.status != 'x'", False),
        ("data.n > 1", False),
        ("'n' in data", False),
        ("data is not none", False),
        ("data is none", True),
        ("data is none or data.n > 1", True),
        ("data.status == 'x' or data is none", True),
        ("key.id == 5", True),
    ],
)
def test_a_filter_on_data_takes_a_tombstone_only_if_it_asks_for_one(text, is_taken):
    assert Evaluator(Rules(where=(text,))).takes(event(None)) is is_taken


def test_a_tombstone_has_no_key_in_its_data():
    with pytest.raises(BadValue, match=r"is a tombstone.*where\('data is not none'\)"):
        Evaluator(Rules(key="data.id")).key_of(event(None))
    assert Evaluator(Rules(key="key.id")).key_of(event(None)) == "5"


def test_jinja_is_imported_only_for_an_expression():
    code = "import sys, headrace, headrace_trigger.core.triggers; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
