"""The promises under jumps of the clock, and proof that the simulation notices their lack."""

from collections import Counter

import pytest

from headrace_events.processor.timers import Timers
from headrace_trigger.core import schedules, ticks_run
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.world import simulate


def test_the_promises_hold_while_the_clock_jumps():
    seen = sum((simulate(seed, jumps=True).seen for seed in range(12)), Counter())
    assert min(seen["jumps of the clock"], seen["jumps reported"]) > 12


FAULTS = {
    "timers are not moved": (Timers, "move_durations", "keeps its duration|every run ends"),
    "schedules are not told": (schedules, "on_clock_jump", "a schedule goes on"),
    "ticks that ran are forgotten": (ticks_run, "run_until", "runs twice|is doubled"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices_if(fault, monkeypatch):
    owner, name, promise = FAULTS[fault]
    monkeypatch.setattr(owner, name, lambda *_: None)
    with pytest.raises(Broken, match=promise):
        [simulate(seed, jumps=True) for seed in range(20)]
