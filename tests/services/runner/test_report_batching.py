"""How long a runner's report waits for others."""

from msgspec.structs import replace

from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    Start,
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


def delays(*messages):
    return list(map(ReportBatch().add, messages))


def test_the_end_of_a_lone_attempt_goes_at_once():
    assert delays(started(A), ended(A)) == [START_DELAY_SECONDS, 0]


def test_an_end_waits_for_those_that_started_with_it_and_the_last_for_none():
    assert delays(started(A), started(B), ended(A), ended(B))[2:] == [END_DELAY_SECONDS, 0]


def test_a_query_never_waits():
    assert delays(started(A), ValuesWanted(A, "runner", "request", "task"))[1] == 0


def test_the_end_of_an_attempt_from_an_earlier_batch_never_waits():
    assert delays(started(B), ended(A))[1] == 0


def test_a_short_attempts_start_goes_inside_its_end():
    batch = ReportBatch()
    for event in (started(A), started(B), ended(A)):
        batch.add(event)
    assert batch.events == [started(B), replace(ended(A), start=Start(START, "runner"))]
