"""Proof that the simulation notices each way in which claims and successors could go wrong."""

import pytest

from headrace_dispatcher.core.dispatcher import Dispatcher
from headrace_dispatcher.core.state import Runner as KnownRunner
from headrace_planner.core import attempts
from headrace_runner.supervisor.claims import Claims
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.planting import plant
from tests.faults.simulation.world import simulate

RUNS_TWICE = "no more often than its retries"
FAULTS = {
    "a runner does not look for a write-off": (
        (Claims.on_reported, "if is_void or", "if"),
        RUNS_TWICE + "|only if its parents allow it",
    ),
    "a successor's claim is not checked": (
        (
            Claims.on_reported,
            "is_void or each.stopped_as or each.is_stale(monotonic())",
            "each.stopped_as or (is_void and not each.is_at_successor)",
        ),
        "only if its parents allow it",
    ),
    "the dispatcher does not wait to read its write-off back": (
        (
            Dispatcher._count_silence,
            "step.emit(RunnerWrittenOff(runner.status.runner, runner.status.beat))",
            "self._declare_lost(step, runner, 'silence')",
        ),
        RUNS_TWICE,
    ),
    "the dispatcher does not store claims": (
        (Dispatcher._on_status, "status.received > runner.status.received", "False"),
        RUNS_TWICE,
    ),
    "a reservation counts as an attempt": (
        (KnownRunner.has_claimed, "not assignment.needs_claim", "True"),
        "an unclaimed task is not charged",
    ),
    "a lost runner's successor is forgotten": (
        (attempts.on_ended, "is Outcome.LOST", "is None"),
        "every run ends",
    ),
    "a returned successor is forgotten": (
        (Claims._give_back, "if held.is_at_successor", "if False"),
        "every run ends|" + RUNS_TWICE,
    ),
    "a stopping run ignores that its runner has gone on": (
        (attempts.on_ended, "if ended.goes_on", "if ended.goes_on and not ctx.stopping_as"),
        "no process outlives its attempt",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices_if(fault, monkeypatch):
    planted, promise = FAULTS[fault]
    plant(monkeypatch, *planted)
    with pytest.raises(Broken, match=promise):
        list(map(simulate, range(0, 5000, 5)))
