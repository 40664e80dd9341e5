"""How long a runner's report waits for others."""

from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    ValuesWanted,
)
from headrace_runner.supervisor.report_batching import (
    END_DELAY_SECONDS,
    START_DELAY_SECONDS,
    ReportBatch,
)
from tests.support.cores import START

A, B = (Attempt("flow", "run", node, (), 1) for node in "ab")


def started(attempt):
    return AttemptStarted(attempt, START, "runner")


def ended(attempt):
    return AttemptEnded(attempt, START, Result(Outcome.SUCCEEDED))


def delays(*messages, is_being_refilled=False):
    return list(map(ReportBatch(lambda: is_being_refilled).delay_for, messages))


def test_the_end_of_a_lone_attempt_goes_at_once():
    assert delays(started(A), ended(A)) == [START_DELAY_SECONDS, 0]


def test_an_end_waits_for_those_that_started_with_it_and_the_last_for_none():
    assert delays(started(A), started(B), ended(A), ended(B))[2:] == [END_DELAY_SECONDS, 0]


def test_an_end_waits_for_slots_that_are_being_refilled():
    assert delays(started(A), ended(A), is_being_refilled=True)[1] == START_DELAY_SECONDS


def test_a_query_never_waits():
    query = ValuesWanted(A, "runner", "request", "task")
    assert delays(started(A), query, is_being_refilled=True)[1] == 0


def test_the_end_of_an_attempt_from_an_earlier_batch_never_waits():
    batch = ReportBatch(lambda: True)
    batch.delay_for(started(A))
    batch.close()
    batch.delay_for(started(B))
    assert batch.delay_for(ended(A)) == 0
