"""A few hundred seeds of the simulation, and proof that it can fail. `make chaos` runs 10,000."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from headrace_dispatcher.core.dispatcher import Dispatcher
from headrace_events.processor.loop import Processor
from headrace_model.errors import Unreachable
from headrace_planner.core import runs
from headrace_planner.core.planner import Planner
from headrace_trigger.core.triggers import Triggers
from tests.faults.simulation.bus import LATEST_LANDING, SimulatedBus
from tests.faults.simulation.cluster import Cluster
from tests.faults.simulation.guarantees import Broken
from tests.faults.simulation.planting import plant
from tests.faults.simulation.scheduler import later
from tests.faults.simulation.world import simulate

SEEDS = 200


@pytest.mark.parametrize("first", range(0, SEEDS, 100))
def test_the_promises_hold_under_every_kind_of_fault(first):
    seen = sum((simulate(seed).seen for seed in range(first, first + 100)), Counter())
    for what in (
        "aborted transactions",
        "fault: refuse_a_topic",
        "attempts lost with their runner",
        "commits of unknown outcome",
        "publishes of unknown outcome",
        "stale owners fenced",
        "outcomes compared",
        "pauses",
        "reservations given out again",
        "runs cancelled by an event",
        "runs discarded",
        "runs queued behind their key",
        "runs of digest with several events",
        "runs of ship with several events",
        "runs of tally with several events",
        "runs timed out",
        "statuses that ask for reservations ahead",
        "statuses with shared tasks",
        "successors claimed",
        "successors returned",
        "trims",
        "waits for an event that ended as success",
        "waits for an event that ended as timed_out",
        "waits resumed",
    ):
        assert seen[what], f"no seed had any {what}"


def test_a_wait_outlives_a_runner_that_drains_or_is_cut_off():
    seen = sum((simulate(seed, strikes_waits=True).seen for seed in range(10)), Counter())
    assert min(seen["waits moved"], seen["attempts lost with their runner"]) > 0


def test_a_pause_that_lands_after_it_was_sent_again_leaves_nothing_paused(monkeypatch):
    publish, delayed = SimulatedBus.publish, set()

    async def land_the_first_pause_late(bus, records):
        if bus.process.name == "users" and b"\x0apause" in records[0].value and bus not in delayed:
            delayed.add(bus)
            later(LATEST_LANDING, lambda: bus.cluster.append(records[0]))
            raise Unreachable("The bus gave no answer to a write.")
        return await publish(bus, records)

    monkeypatch.setattr(SimulatedBus, "publish", land_the_first_pause_late)
    for seed in (4, 9, 14):
        simulate(seed)
    assert len(delayed) == 3


def test_a_seed_replays_exactly_in_another_process():
    replay = subprocess.run(
        [sys.executable, "-m", "tests.faults.simulation", "--seed", "7"],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.split()[-1] == simulate(7).digest != simulate(8).digest


SAFEGUARDS = {
    "fencing": (
        (Cluster.is_owner, "self.epochs[changelog] == epoch", "True"),
        "is doubled|no more often|no slot leaks",
    ),
    "de-duplication of asset updates": (
        (Triggers._route_asset, "expiry.is_repeat(step, key)", "False"),
        "no event is doubled",
    ),
    "de-duplication of run requests": (
        (Planner._context_of, "None if step.get(RUNS, run_id) else Run(event)", "Run(event)"),
        "no status is doubled",
    ),
    "a coalesced run taking its merged events": (
        (runs.take_merged_events, "range(ctx.run.merged)", "range(0)"),
        "every run ends",
    ),
    "the lease grace": (
        (  # Back in sync, it judges by the clock at once, where it should ask for heartbeats.
            Dispatcher._on_tick,
            "self._is_in_sync = True",
            "self._is_in_sync = True; [self._declare_lost(step, it, 'silence')"
            " for it in [*self._runners.values()]"
            " if it.heard_at and step.now - it.heard_at > self._lease]",
        ),
        "an outage costs no attempt",
    ),
    "timers waiting for the input": (
        (Processor._fire_timers, "> self.inputs.caught_up_to", "> self.installation.now()"),
        "no timeout overtakes|an outage costs no attempt",
    ),
}


@pytest.mark.parametrize(
    "safeguard", [*[*SAFEGUARDS][:-1], pytest.param([*SAFEGUARDS][-1], marks=pytest.mark.long)]
)
def test_it_notices_the_lack_of(safeguard, monkeypatch):
    planted, promise = SAFEGUARDS[safeguard]
    plant(monkeypatch, *planted)

    with pytest.raises(Broken, match=promise):
        list(map(simulate, range(SEEDS)))
