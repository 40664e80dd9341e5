"""Quick tasks, which runners reserve ahead and go on from, with faults at the moments of claims."""

import asyncio
from functools import partial

from headrace import Asset, task, workflow
from headrace_events.messages.attempts import (
    AttemptEnded,
    Outcome,
    RunnerStatus,
    SuccessorReturned,
    TaskAssigned,
)

QUICK_SECONDS = 0.02
LEGS = [f"leg{number}" for number in range(6)]
TASKS = {*LEGS, *(f"{name}{at}" for name in ("lap", "idle") for at in ("", "[0]", "[1]", "[2]"))}
_LOOK_SECONDS = 0.001


@task
def leg(before=None): ...


@task(shared=True)
async def idle(item): ...


@workflow(on=Asset("baton"), max_concurrent_runs=4)
def relay():
    last = None
    for name in LEGS:
        last = leg.options(name=name)(last)
    leg.options(name="lap").map(last)
    idle.map(last)


async def race(users, faults, fleet, within):
    random = fleet.cluster.random
    stop = partial(users.stop_one, "relay")
    aims = [
        (_is_about_to_go_on, lambda process: stop()),
        (_is_about_to_go_on, partial(faults.strike_hard, fault=faults.cut_off)),
        (fleet.promises.claims.is_claiming, partial(faults.strike_hard, fault=faults.pause)),
        (random.choice([_has_reservation, _is_between_attempts]), faults.strike_hard),
        (_is_at_successor, partial(faults.strike_hard, fault=faults.crash)),
        (_is_at_successor, random.choice([faults.strike_hard, lambda process: stop()])),
    ]
    for number, (has_moment, strike) in enumerate(random.sample(aims, 3)):
        await asyncio.sleep(random.uniform(0, within / 3))
        for each in range(random.randint(1, 3)):
            await users.emit("baton", f"baton-{number}-{each}")
        if process := await _runner_that(has_moment, fleet):
            await strike(process)


async def _runner_that(has_moment, fleet):
    for _ in range(1500):
        await asyncio.sleep(_LOOK_SECONDS)
        for process in fleet.living:
            if process.role == "runner" and not process.is_silent and has_moment(process.runner):
                return process
    return None


def _has_reservation(runner):
    return runner._held.reserved


def _is_between_attempts(runner):
    return any(not each.timeout for each in runner._held)


def _is_about_to_go_on(runner):
    return any(each.timeout and each.ready.successors and _is_relay(each) for each in runner._held)


def _is_relay(assignment):
    return assignment.ready.attempt.workflow == "relay"


def _is_at_successor(runner):
    return any(each.is_at_successor for each in runner._held)


class ClaimPromises:
    def __init__(self, promises):
        self._promises = promises
        self._assigned = {}
        self._claimed_to = {}

    def is_claiming(self, runner):
        """Its claim is on its way to the log."""
        return runner._held.claimed_to > self._claimed_to.get(runner.id, 0)

    def on_message(self, message):
        seen = self._promises.seen
        match message:
            case TaskAssigned(runner, sequence, ready):
                seen["reservations given out again"] += ready.attempt in self._assigned
                self._assigned[ready.attempt] = runner, sequence
            case RunnerStatus(runner, received=received):
                self._claimed_to[runner] = max(self._claimed_to.get(runner, 0), received)
                seen["statuses that ask for reservations ahead"] += message.ahead > 0
                seen["statuses with shared tasks"] += bool(message.shared)
            case SuccessorReturned():
                seen["successors returned"] += 1
            case AttemptEnded(attempt, _, result) if result.outcome is Outcome.LOST:
                runner, sequence = self._assigned[attempt]
                is_claimed = sequence <= self._claimed_to[runner]
                self._promises.require(is_claimed, "an unclaimed task is not charged", attempt.id)
            case AttemptEnded(goes_on=True):
                seen["successors claimed"] += 1
