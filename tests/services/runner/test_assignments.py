"""Which assignments a runner claims, returns and goes on from."""

import pytest

from headrace_events.messages.attempts import Successor, TaskAssigned
from headrace_runner.supervisor.assignments import AHEAD_SECONDS, Assignments
from tests.support.dispatching import attempt, ready
from tests.support.planning import success

NEXT = (Successor("b", "b", '{"task": {}, "facts": {}}'),) * 2


def holding(*tasks, slots=1):
    held = Assignments(slots)
    for sequence, task in enumerate(tasks, 1):
        held.reserve(TaskAssigned("runner", sequence, task), now=0)
    return held


def names(assignments):
    return [each.ready.task for each in assignments]


def test_no_more_are_claimed_than_can_begin_at_once():
    held = holding(ready("a"), ready("b", is_shared=True), ready("c"), ready("d"))
    assert (names(held.claim(0, now=0)), held.claimed_to) == (["a", "b"], 2)
    assert (names(held.claim(1, now=0)), held.claimed_to) == (["c"], 3)


def test_reservations_behind_a_slow_task_are_returned_and_no_more_are_wanted():
    held = holding(ready("a"), ready("b"), ready("c"))
    [first] = held.claim(0, now=0)
    held.note_end(first, success(), now=AHEAD_SECONDS * 0.9)
    assert (held.lapse(0, now=0), held.returned) == (AHEAD_SECONDS, set())
    assert (held.lapse(0, now=AHEAD_SECONDS), held.returned) == (None, {2, 3})
    assert held.wanted_ahead(now=AHEAD_SECONDS) == 0


def test_one_that_has_a_free_slot_is_kept_however_slow_the_bus_is():
    held = holding(ready("a"))
    assert (held.lapse(0, now=60), names(held.claim(0, now=60))) == (None, ["a"])


@pytest.mark.parametrize(("seconds", "wanted"), [(0.001, 2), (1, 0)])
def test_only_a_runner_whose_tasks_are_quick_wants_some_ahead(seconds, wanted):
    held = holding(ready("a"), ready("b"), slots=2)
    for each in held.claim(0, now=0):
        held.note_end(each, success(), now=seconds)
    assert (held.wanted_ahead(now=seconds), held.wanted_ahead(now=seconds + 1)) == (wanted, 0)


def test_a_slot_is_not_kept_for_successors_for_long():
    [held] = holding(ready("a", successors=NEXT)).claim(0, now=0)
    assert [held.go_on(success(), now) for now in (0.001, AHEAD_SECONDS)] == [True, False]


@pytest.mark.parametrize(
    ("revoked", "is_withdrawn", "is_killed"),
    [("a", True, False), ("b", True, True), ("a", False, True)],
)
def test_a_withdrawal_kills_only_the_task_that_it_names(revoked, is_withdrawn, is_killed):
    held = holding(ready("a", successors=NEXT))
    [first] = held.claim(0, now=0)
    first.go_on(success(), now=0)
    held.revoke(attempt(revoked).id, is_withdrawn=is_withdrawn)
    assert (bool(first.stopped_as), first.go_on(success(), now=0)) == (is_killed, False)


def test_a_reservation_that_is_revoked_is_returned():
    held = holding(ready("a"), ready("b"))
    held.revoke(attempt("a").id, is_withdrawn=True)
    assert (held.returned, names(held.claim(0, now=0))) == ({1}, ["b"])
