"""One seed's story: deploy, work under faults, let things settle, and judge."""

import asyncio
import gc
import logging
import random
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import structlog

from headrace_events import topics
from headrace_events.records import Partition
from tests.faults.simulation import claims, clock_jumps, keys, rules, waits
from tests.faults.simulation.cluster import Cluster
from tests.faults.simulation.faults import Faults
from tests.faults.simulation.fleet import SERVICES, SLOTS, Fleet
from tests.faults.simulation.guarantees import Broken, Promises
from tests.faults.simulation.losses import Losses
from tests.faults.simulation.scheduler import SimulatedLoop, seconds
from tests.faults.simulation.users import Users
from tests.support.planning import build

_BUSY_SECONDS = 8
_SETTLE_SECONDS = 120


class Story(NamedTuple):
    digest: str  # of every committed record, and of when it was committed
    seen: Counter


def simulate(seed, *, verbose=False, strikes_waits=False, loses_records=False, jumps=False):
    """Raises Broken, naming the promise and the command that replays it."""
    world = World(random.Random(seed), verbose, loses_records)
    ids = random.Random(seed)
    logging_was = structlog.get_config().copy()
    with ExitStack() as stack:
        stack.callback(lambda: structlog.configure(**logging_was))
        structlog.configure(
            processors=[world.on_log],
            wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        )
        for name, stand_in in {
            "secrets.token_hex": lambda size: ids.randbytes(size).hex(),
            "socket.gethostname": lambda: "host",
            "headrace_events.codec.encoding.headers": lambda *_: (),  # they hold the real time
            "headrace_events.processor.loop.TRIM_SECONDS": 9,
        }.items():
            stack.enter_context(patch(name, stand_in))
        gc.disable()  # until the end of the seed, when all of it is garbage
        stack.callback(gc.enable)
        stack.enter_context(asyncio.Runner(loop_factory=SimulatedLoop)).run(
            world.live(
                strikes_waits,
                jumps,
                pauses=seed % 5 == 4,
                shops=seed % 5 == 2 and not jumps,  # it goes by the order of events' times
                books=seed % 5 == 3,
                races=seed % 5 == 0 and not strikes_waits,
                browses=seed % 5 == 1 and not jumps,
            )
        )
    if world.broken:
        replay = f"To replay: python -m tests.faults.simulation --seed {seed}"
        replay = f"To replay: simulate({seed}, strikes_waits=True)" if strikes_waits else replay
        replay = f"To replay: simulate({seed}, loses_records=True)" if loses_records else replay
        replay = f"To replay: simulate({seed}, jumps=True)" if jumps else replay
        raise Broken("\n".join([f"Seed {seed}:", *world.broken[:5], replay]))
    return Story(world.promises.history.hexdigest(), world.promises.seen + world.cluster.seen)


class World:
    def __init__(self, random, verbose, loses_records):
        runners = {}
        self._random = random
        self._verbose = verbose
        self.promises = Promises(runners, SLOTS, self._trace_event)
        self.cluster = Cluster(random, random.choice((1, 2, 2, 3)), self.promises.on_commit)
        self._fleet = Fleet(self.cluster, self.promises, runners)
        self._users = Users(self.cluster, self.promises)
        self._losses = Losses(self.cluster, self._trace_event) if loses_records else None
        self.broken = []

    def _trace_event(self, what):
        if self._verbose:
            print(f"{seconds():8.3f} {what!s:.220}")

    def on_log(self, logger, level, entry):
        self._trace_event(f"LOG {entry}")
        if entry["event"] in ("stopped", "records lost"):
            self.promises.require(self._losses, "no false alarm", entry)
            self.cluster.seen[entry["event"]] += 1
        elif level in ("error", "exception"):
            trace = structlog.processors.format_exc_info(logger, level, entry)
            self.promises.require(False, "no service fails", trace)
        raise structlog.DropEvent

    async def live(self, strikes_waits, jumps, pauses, shops, books, races, browses):
        random, cluster = self._random, self.cluster
        if jumps:
            cluster.is_one_machine = True
            self._users.specs += clock_jumps.specs()
        if shops:
            self._users.specs.append(build(waits.checkout))
        if books:
            self._users.specs.append(build(keys.ledger))
        if races:
            self._users.specs.append(build(claims.relay))
        if browses:
            self._users.specs += rules.specs()
        await self._users.deploy()
        for role in (*SERVICES, "runner"):
            for _ in range(random.randint(1, 2)):
                self._fleet.start(role)
        cluster.failure_rate = random.choice((0, 0.01, 0.04))
        cluster.lag_rate = random.choice((0, 0.02, 0.1))
        faults = Faults(self._fleet, self._trace_event)
        if strikes_waits:
            self._fleet.least_wait = 12
            await self._users.emit("raw", "first")
        operating = self._losses and asyncio.create_task(self._losses.operate())
        await asyncio.gather(
            *([self._losses.strike()] if self._losses else []),
            *([self._users.pause_at(random.uniform(0, _BUSY_SECONDS))] if pauses else []),
            *([waits.shop(self._users, faults, random, _BUSY_SECONDS)] if shops else []),
            *([keys.keep_books(self._users, random, _BUSY_SECONDS)] if books else []),
            *([claims.race(self._users, faults, self._fleet, _BUSY_SECONDS)] if races else []),
            *([rules.browse(self._users, random, _BUSY_SECONDS, self.promises)] if browses else []),
            *([clock_jumps.jump_about(self._users, random, self.promises)] if jumps else []),
            *(self._users.act_at(random.uniform(0, _BUSY_SECONDS)) for _ in range(3)),
            *(faults.strike_at(random.uniform(0, _BUSY_SECONDS)) for _ in range(4)),
            *([faults.strike_a_wait(within=60)] if strikes_waits else []),
        )
        cluster.failure_rate = cluster.lag_rate = 0
        await self._settle()
        if operating:
            assert not operating.done(), operating.exception()
            operating.cancel()
        if not self.promises.broken:
            self.promises.check_outcomes()
            self.promises.rules.check_state(cluster.states)
            self.promises.waits.check_nothing_is_left(cluster.states)
        if books and not self.promises.broken:
            await self._let_keys_go_quiet()
        for process in self._fleet.processes:
            if process.task.done() and not process.task.cancelled():
                error = process.task.exception()
                self.promises.require(not error, "no service fails", repr(error))
            process.kill()
        self.broken = list(self.promises.broken)

    async def _settle(self):
        state = self.cluster.states[Partition(topics.DISPATCHER_STATE.name, 0)]
        # The runs that wait go one at a time, and a burst of updates can queue ten of them.
        deadline, spares = seconds() + _SETTLE_SECONDS + 10 * self._fleet.least_wait, 0
        while (outstanding := self.promises.outstanding(state)) and not self.promises.broken:
            if seconds() > deadline:
                for promise, what in outstanding.items():
                    self.promises.require(False, promise, what)
            elif self._only_the_join_waits(outstanding):
                spares += 1
                for asset in ("clean", "rates"):
                    await self._users.emit(asset, f"spare-{spares}")
                await asyncio.sleep(spares)
            await asyncio.sleep(0.5)

    async def _let_keys_go_quiet(self):
        deadline = seconds() + _SETTLE_SECONDS
        while (rows := self.promises.keys.left_over(self.cluster.states)) and seconds() < deadline:
            await asyncio.sleep(0.5)
        self.promises.require(not rows, "a quiet key leaves nothing", rows)

    @staticmethod
    def _only_the_join_waits(outstanding):
        """It has had one side only, and rightly waits for the other."""
        events = outstanding.get("no event is lost", ())
        return len(outstanding) == 1 and all(each[0] == "report" for each in events)
