"""What a pool's rate may be."""

import re

import msgspec
import pytest

from headrace import Pool, empty, workflow
from headrace_model.errors import DefinitionError
from headrace_model.policy import Rate
from headrace_model.project_rules import check_together
from headrace_model.spec import decode_spec
from tests.support.planning import build


def spec_with(pool, name="flow"):
    return build(workflow(lambda: empty("call", pool=pool), name=name))


@pytest.mark.parametrize(
    ("text", "rate", "shown"),
    [
        ("5/s", Rate(5, 1), "5/s"),
        (" 100 / m ", Rate(100, 60), "100/m"),
        ("3/60m", Rate(3, 3600), "3/h"),
        ("100000/d", Rate(100_000, 86_400), "100000/d"),
        ("10/30s", Rate(10, 30), "10/30s"),
        ("2/1h30m", Rate(2, 5400), "2/90m"),
        ("1/0.5s", Rate(1, 0.5), "1/500ms"),
    ],
)
def test_a_rate_is_a_count_and_a_span(text, rate, shown):
    assert (Pool("api", rate=text).rate, str(rate)) == (rate, shown)


@pytest.mark.parametrize(
    "rate",
    [
        5,
        "",
        "5",
        "5/",
        "/s",
        "0/s",
        "-1/s",
        "1.5/s",
        "5/0s",
        "5/30",
        "5/sec",
        "5/M",
        "5/.5s",
        "5/s/s",
    ],
)
def test_a_bad_rate_is_refused_with_examples(rate):
    with pytest.raises(DefinitionError, match=f"{re.escape(repr(rate))} is not a rate.*'10/30s'"):
        Pool("api", rate=rate)


def test_a_pool_must_limit_something():
    with pytest.raises(DefinitionError, match="Give it slots, a rate or both"):
        Pool("api")


@pytest.mark.parametrize(
    ("other", "said"), [("2/s", "the rate 2/s"), (None, "no rate"), ("60/60s", None)]
)
def test_a_pool_has_one_rate(other, said):
    specs = spec_with(Pool("api", rate="60/m"), "a"), spec_with(Pool("api", 4, other), "b")
    errors = [str(error) for error in check_together(specs)[0]]
    expected = f"'api' has the rate 60/m for 'call' of 'a' and {said} for 'call' of 'b'"
    assert [expected in error for error in errors] == ([True] if said else [])


def test_a_spec_keeps_its_rate_in_a_format_that_0_1_0_refuses():
    pool = Pool("api", 2, "5/s")
    spec = decode_spec(msgspec.json.encode(spec_with(pool)))
    assert spec.root.nodes[0].policy.limits == (pool,)
    assert spec.format > 3


def test_a_pool_is_per_key_for_all_its_tasks_or_for_none():
    specs = spec_with(Pool("api", 4, per_key=True), "a"), spec_with(Pool("api", 4), "b")
    [error] = check_together(specs)[0]
    assert "has per_key=True for 'call' of 'a' and per_key=False for 'call' of 'b'" in str(error)
