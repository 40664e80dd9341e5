"""Proof that the simulation notices a pool that exceeds its rate."""

import pytest

from headrace_dispatcher.core.rates import Rates
from headrace_events.messages.attempts import RunnerStatus
from headrace_runner.supervisor import statuses
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.world import simulate


def status_without_loading(loading, **fields):
    return RunnerStatus(**fields)


FAULTS = {
    "starts are not counted": (Rates, "count_start", lambda *_: None),
    "assignments reserve no start": (Rates, "reserve", lambda *_: None),
    "a task that is loading counts as started": (statuses, "RunnerStatus", status_without_loading),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_notices_if(fault, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(Broken, match="a pool keeps to its rate"):
        list(map(simulate, range(200)))
