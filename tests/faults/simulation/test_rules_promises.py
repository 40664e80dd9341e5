"""Proof that the simulation notices a batch or a join that loses, doubles or misplaces an event."""

import pytest

from headrace_trigger.core import intake
from headrace_trigger.core.by_key import (
    batch_log,
    batching,
    event_groups,
    keyed_joins,
    rule_changes,
)
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.planting import plant
from tests.faults.simulation.world import simulate

BROWSING_SEEDS = range(1, 5000, 5)

FAULTS = {
    "a closed batch stays stored": (
        (event_groups.EventGroups.take, "self._log.put(slot.text, None)", "pass"),
        "accounted for once|no event is doubled",
    ),
    "an event overwrites those before it": (
        (batch_log.BatchLog.append, "(*entries, number)", "(number,)"),
        "no event is left waiting",
    ),
    "a late event joins a batch whose wait is over": (
        (batching.OpenBatches._close_complete, "time - first >= max_wait", "False"),
        "a batch keeps to its size and its wait",
    ),
    "a batch closes without asking what is unread": (
        (batching.on_timer, "not timer.is_read and", "False and"),
        "no batch closes before its events are read",
    ),
    "a join ignores keys": (
        (keyed_joins.KeyedJoins.add, "events[0].key,", "'x',"),
        "a run has one key",
    ),
    "a deploy drops what waits": (
        (rule_changes.carry_on, "pass_on(groups.leaf, groups.take", "(groups.leaf, groups.take"),
        "no event is left waiting",
    ),
    "a filter does not count": (
        (intake._sort_out, "side.passed_over += 1", "pass"),
        "accounted for once",
    ),
}


SELDOM_SEEN = "a batch closes without asking what is unread"


@pytest.mark.parametrize(
    "fault", [pytest.param(it, marks=[pytest.mark.long] * (it == SELDOM_SEEN)) for it in FAULTS]
)
def test_it_notices_if(fault, monkeypatch):
    planted, promise = FAULTS[fault]
    plant(monkeypatch, *planted)
    with pytest.raises(Broken, match=promise):
        list(map(simulate, BROWSING_SEEDS))
