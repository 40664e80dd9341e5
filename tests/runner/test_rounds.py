"""How long a runner's news waits for more."""

from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    ValuesWanted,
)
from headrace_runner.supervisor.report_batching import (
    END_LINGERS_SECONDS,
    START_LINGERS_SECONDS,
    Round,
)
from tests.support.cores import START

A, B = (Attempt("flow", "run", node, (), 1) for node in "ab")


def started(attempt):
    return AttemptStarted(attempt, START, "runner")


def ended(attempt):
    return AttemptEnded(attempt, START, Result(Outcome.SUCCEEDED))


def patience(*messages, is_being_refilled=False):
    return list(map(Round(lambda: is_being_refilled).patience_for, messages))


def test_the_end_of_a_lone_attempt_goes_at_once():
    assert patience(started(A), ended(A)) == [START_LINGERS_SECONDS, 0]


def test_an_end_waits_for_those_that_started_with_it_and_the_last_for_none():
    assert patience(started(A), started(B), ended(A), ended(B))[2:] == [END_LINGERS_SECONDS, 0]


def test_an_end_waits_for_slots_that_are_being_refilled():
    assert patience(started(A), ended(A), is_being_refilled=True)[1] == START_LINGERS_SECONDS


def test_a_question_never_waits():
    question = ValuesWanted(A, "runner", "request", "task")
    assert patience(started(A), question, is_being_refilled=True)[1] == 0


def test_the_end_of_an_attempt_from_an_earlier_round_never_waits():
    round = Round(lambda: True)
    round.patience_for(started(A))
    round.close()
    round.patience_for(started(B))
    assert round.patience_for(ended(A)) == 0
