"""What goes wrong. Each fault also puts itself right, as a supervisor or time would."""

import asyncio
import math

from tests.faults.simulation import scheduler
from tests.faults.simulation.fleet import LEASE_SECONDS

_EXCUSES_NOTHING_SECONDS = 0.6


class Faults:
    def __init__(self, fleet, trace_event):
        self._fleet = fleet
        self._cluster = fleet.cluster
        self._random = fleet.cluster.random
        self._trace_event = trace_event

    async def strike_at(self, second):
        await asyncio.sleep(second)
        of_a_process = [self.crash, self.pause, self.cut_off] * 2 + [self.restart, self.add_copy]
        of_the_bus = [self.outage, self.refuse_writes, self.refuse_a_topic]
        fault = self._random.choice([*of_a_process, *of_the_bus, self.deny_a_runner])
        # Short of a lease, close to one, and well past both that and a group's session.
        seconds = self._random.uniform(0.05, self._random.choice((0.5, 1.4, 2.4)) * LEASE_SECONDS)
        well = [each for each in self._fleet.living if not each.is_silent]
        if well:
            process = self._random.choice(well)
            whom = process.name if fault in of_a_process else "the cluster"
            self._trace_event(f"FAULT {fault.__name__} of {whom} for {seconds:.2f} s")
            self._cluster.seen[f"fault: {fault.__name__}"] += 1
            await fault(process, seconds)

    async def strike_a_wait(self, within):
        """As a fault at a random moment seldom meets one."""
        fault = self._random.choice([self.restart, self.cut_off])
        for _ in range(2 * within):
            await asyncio.sleep(0.5)
            for process in self._fleet.living:
                runner = process.runner if process.role == "runner" else None
                if runner and runner._deferrals.listed and not process.is_silent:
                    self._trace_event(f"FAULT {fault.__name__} of {process.name}, which has a wait")
                    return await fault(process, 1.4 * LEASE_SECONDS)
        return None

    async def pause_a_trigger(self, second, seconds):
        await asyncio.sleep(second)
        if well := [it for it in self._fleet.living if it.role == "trigger" and not it.is_silent]:
            process = self._random.choice(well)
            self._trace_event(f"FAULT pause of {process.name} for {seconds} s")
            await self.pause(process, seconds)

    async def strike_hard(self, process, fault=None):
        """For longer than a lease, and at times as the dispatcher is replaced."""
        fault = fault or self._random.choice([self.crash, self.crash, self.pause, self.cut_off])
        self._trace_event(f"FAULT {fault.__name__} of {process.name}, which is claiming")
        seconds = self._random.uniform(1.4, 2.4) * LEASE_SECONDS
        # Its writes get through first, or the revocations in its inbox would hide a void claim.
        process.reads_from = scheduler.seconds() + seconds + 1
        faults = [fault(process, seconds)]
        if self._random.random() < 0.3:
            faults.append(self._restart_dispatchers())
        await asyncio.gather(*faults)

    async def _restart_dispatchers(self):
        await asyncio.sleep(0.5)
        well = [it for it in self._fleet.living if it.role == "dispatcher" and not it.is_silent]
        await asyncio.gather(*(self.restart(each, 0.1) for each in well))

    async def crash(self, process, seconds):
        process.kill()
        self._falls_silent(process, math.inf)
        await asyncio.sleep(seconds)
        self._fleet.start(process.role)

    async def pause(self, process, seconds):
        process.pause()
        self._falls_silent(process, seconds)
        await asyncio.sleep(seconds)
        process.resume()
        self._cluster.note_heard(process)

    async def cut_off(self, process, seconds):
        process.is_cut_off = True
        self._falls_silent(process, seconds)
        await asyncio.sleep(seconds)
        process.is_cut_off = False
        self._cluster.note_heard(process)

    async def restart(self, process, seconds):
        """As on SIGTERM, which must cost nothing."""
        process.runner.drain() if process.role == "runner" else process.task.cancel()
        await asyncio.sleep(seconds / 2)
        self._fleet.start(process.role)

    async def add_copy(self, process, seconds):
        self._fleet.start(process.role)

    async def outage(self, process, seconds):
        if not self._cluster.is_down:
            self._cluster.set_down(True)
            await asyncio.sleep(seconds)
            self._cluster.set_down(False)

    async def refuse_writes(self, process, seconds):
        """Too few replicas are in sync, or the disk is full. Reading goes on."""
        self._cluster.refuses_writes = True
        await asyncio.sleep(seconds)
        self._cluster.refuses_writes = False

    async def refuse_a_topic(self, process, seconds):
        topic = self._random.choice(("runners", "task-events", "task-assigned", "run-status"))
        self._cluster.refused_topics.add(topic)
        # A runner that can report nothing for a lease gives its own up, and a lease later it ends.
        await asyncio.sleep(min(seconds, LEASE_SECONDS) if topic == "task-events" else seconds)
        self._cluster.refused_topics.discard(topic)

    async def deny_a_runner(self, process, seconds):
        """For good, as a missing ACL does: its heartbeats get through, and its results never."""
        if process.role == "runner":
            process.refused_topics.add("task-events")
            process.has_had_a_fault = True
            self._fleet.start("runner")

    def _falls_silent(self, process, seconds):
        process.has_had_a_fault |= seconds > _EXCUSES_NOTHING_SECONDS
        self._cluster.note_silent(process)
