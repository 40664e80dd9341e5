"""The promises when logs lose their ends or are replaced, and proof that they can fail."""

from collections import Counter

import pytest

from headrace_events.bus.checked_reader import _CheckedReader
from headrace_events.positions import Position, Version
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.world import simulate

SEEDS = 12
FAULTS = {
    "a position that is trusted": (Position, "placed_in", lambda self, *_: self),
    "a reader that trusts its log": (_CheckedReader, "_is_unchanged", lambda *_: _true()),
    "no witness of the state": (Version, "__lt__", lambda *_: False),
}


async def _true():
    return True


def test_the_promises_hold_when_logs_lose_records():
    seen = sum((simulate(seed, loses_records=True).seen for seed in range(SEEDS)), Counter())
    for what in ("lost tails", "replaced topics", "lost states", "stopped", "records lost"):
        assert seen[what], f"no seed had any {what}"
    assert seen["repairs by the doctor"]


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(Broken, match=r"is lost|is doubled|every run ends"):
        [simulate(seed, loses_records=True) for seed in range(100)]
