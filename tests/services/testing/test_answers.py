"""Approvals with choices and parameters, as they are written and as a test answers them."""

from dataclasses import dataclass, field
from datetime import date

import pytest

from headrace import UsageError, approval, task, testing, workflow
from headrace_model.errors import DefinitionError


@dataclass
class Terms:
    due: date
    rate: float = 0.5
    tags: list[str] = field(default_factory=list)


@task
def offer(regions: list[str], terms: Terms):
    return [regions, terms.due.year, terms.rate, terms.tags]


@workflow
def launch():
    answer = approval("Where?", choices=["eu", "us", "asia"], multiple=True, params=Terms)
    offer(answer["choice"], answer["params"])


def test_the_next_task_gets_the_choices_and_the_form_as_its_dataclass():
    given = {"choice": ["us", "eu"], "params": {"due": date(2026, 3, 1)}}
    run = testing.run(launch, approve={"approval": given})
    assert run.tasks["offer"].result == [["eu", "us"], 2026, 0.5, []]


def test_a_rejection_needs_neither():
    run = testing.run(launch, approve={"approval": {"reject": True, "comment": "Too soon"}})
    assert (run.state, run.tasks["approval"].error[-10:]) == ("failed", ": Too soon")


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (True, "Choose one or more of 'eu', 'us', 'asia'"),
        ({"choice": "eu", "params": {"due": "soon"}}, "'due' must be a date"),
        ({"choose": "eu"}, "unknown field `choose`"),
    ],
)
def test_a_wrong_answer_is_the_tests_mistake(given, problem):
    with pytest.raises(UsageError, match=f"'approval' in `approve` is wrong.*{problem}"):
        testing.run(launch, approve={"approval": given})


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"choices": "eu"}, "must be a list of texts"),
        ({"choices": ["eu", 1]}, "must be a list of texts"),
        ({"choices": ["eu", "eu"]}, "same choice twice"),
        ({"multiple": True}, "Give `choices`"),
        ({"params": ["amount"]}, "must be a dataclass, or a dict"),
        ({"params": {"amount": 3}}, "'amount' cannot be of type 3"),
        ({"params": {"an amount": int}}, "cannot name a parameter"),
    ],
)
def test_a_form_that_cannot_be_asked_is_refused_where_it_is_written(options, problem):
    with pytest.raises(DefinitionError, match=problem):
        testing.run(workflow(lambda: approval(**options), name="flow"))
