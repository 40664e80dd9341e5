"""Proof that the simulation notices a wait or a cancel whose outcome depends on timing."""

import pytest

from headrace_planner.core import event_waits, kept_events, listeners, run_events
from headrace_trigger.core import catching_up
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.world import simulate

SHOPPING_SEEDS = range(2, 1000, 5)


def every_kept_event(step, prefix, time):
    return (event for _, event in step.scan(kept_events.KEPT, prefix))


FAULTS = {
    "a timeout does not ask what is unread": (
        (listeners, "is_read_until", lambda *_: True),
        "no wait misses|no cancel is missed",
    ),
    "the question skips the partitions of asset-updates": (
        (catching_up, "key_of_each", lambda partitions: ()),
        "no wait misses|no cancel is missed",
    ),
    "the lookback counts from when the wait really began": (
        (event_waits, "_undelayed_start", lambda ctx, address: ctx.step.now),
        "no wait misses",
    ),
    "an event counts whenever it came": (
        (kept_events, "since", every_kept_event),
        "no earlier event cancels|only an event that came in time",
    ),
    "nothing cancels": ((run_events, "reason_to_cancel", lambda ctx: None), "no cancel is missed"),
    "an ended run keeps its rows": (
        (run_events, "stop_listening", lambda ctx: None),
        "an ended run listens to nothing",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices_if(fault, monkeypatch):
    planted, promise = FAULTS[fault]
    monkeypatch.setattr(*planted)
    with pytest.raises(Broken, match=promise):
        list(map(simulate, SHOPPING_SEEDS))
