"""Kills a task that passes its `memory`, and the largest one before the container runs out.

Left to the kernel, a full container on cgroup v2 loses every process: the runner and all its tasks.
"""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import suppress

import psutil

from headrace_events.system import memory
from headrace_model.limits import MIB, describe_size
from headrace_runner.supervisor.worker_process import Worker

_SECONDS_BETWEEN_LOOKS = 0.1
_LEAST_SECONDS_BETWEEN_LOOKS = 0.01
_FASTEST_GROWTH = 4096 * MIB  # a second
_SMALL_PROCESS = 4 * MIB  # it gets the usual grace, as it may be there to clean up
_RESERVED_SHARE = 0.05
_RESERVED_BYTES = 32 * MIB, 512 * MIB  # at least, and at most


def reserve(limit: int) -> int:
    """The part of a container's memory that tasks may not use, so that there is time to act."""
    least, most = _RESERVED_BYTES
    return min(max(int(limit * _RESERVED_SHARE), least), most)


class MemoryWatch:
    """It looks only while a task runs that has a limit, or any task in a container that has one."""

    def __init__(self, idle: Collection[Worker], busy: Collection[Worker]) -> None:
        """These are the pool's own collections, which it goes on changing."""
        self._idle = idle
        self._busy = busy
        self._cgroup = memory.limited_cgroup()
        self._watching: asyncio.Task[None] | None = None

    def on_taken(self, worker: Worker) -> None:
        if not self._watching and self._concerns(worker):
            self._watching = asyncio.create_task(self._watch())

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    @property
    def _workers(self) -> tuple[Worker, ...]:
        return (*self._idle, *self._busy)

    def _concerns(self, worker: Worker) -> bool:
        return bool(worker.memory_limit or self._cgroup)

    async def _watch(self) -> None:
        try:
            seconds = _LEAST_SECONDS_BETWEEN_LOOKS
            while any(map(self._concerns, self._busy)):
                await asyncio.sleep(seconds)
                await self._enforce_task_limits()
                seconds = await self._keep_reserve()
        finally:
            self._watching = None

    async def _enforce_task_limits(self) -> None:
        limits = {each: each.memory_limit for each in self._workers if each.memory_limit}
        for worker, (size, processes) in (await _larger_than(limits)).items():
            if worker.memory_limit == limits[worker]:  # or it has another task by now
                cause = (
                    f"was killed, as it held {describe_size(size)} with its children, past the "
                    f"task's `memory` of {describe_size(limits[worker])}"
                )
                await worker.kill(processes, cause)

    async def _keep_reserve(self) -> float:
        """Gives the seconds until the next look, which comes sooner as the container fills."""
        with suppress(OSError):
            if self._cgroup and (limit := self._cgroup.limit()):
                room = limit - reserve(limit) - self._cgroup.used()
                if room < 0 and not await self._kill_largest(limit):
                    return _SECONDS_BETWEEN_LOOKS
                soonest = max(room / _FASTEST_GROWTH, _LEAST_SECONDS_BETWEEN_LOOKS)
                return min(soonest, _SECONDS_BETWEEN_LOOKS)
        return _SECONDS_BETWEEN_LOOKS

    async def _kill_largest(self, limit: int) -> bool:
        found = await _larger_than(dict.fromkeys(self._workers, 0))
        if sum(size for size, _ in found.values()) < reserve(limit):
            return False  # something else fills the container, and no task's end would help
        # Memory that an ended task left in its idle worker is freed first, as that costs nothing.
        idle = [it for it in found if it not in self._busy and found[it][0] > reserve(limit) / 2]
        worker = max(idle or found, key=lambda each: found[each][0])
        size, processes = found[worker]
        cause = (
            f"was killed, as the runner had nearly used up its {describe_size(limit)} of memory, "
            f"and it was the largest, at {describe_size(size)}. Give the runner more memory or "
            "fewer slots"
        )
        await worker.kill(processes, cause)
        return True


async def _larger_than(
    sizes: Mapping[Worker, int],
) -> dict[Worker, tuple[int, list[psutil.Process]]]:
    """The size and the large processes of each worker's tree that is larger than given."""
    reapers = {reaper: worker for worker in sizes if (reaper := worker.reaper_id)}

    def measure() -> dict[Worker, tuple[int, list[psutil.Process]]]:
        return {
            worker: (size, [each for each in tree if memory.resident([each]) > _SMALL_PROCESS])
            for reaper, tree in memory.descendants(reapers).items()
            if memory.resident(tree) > sizes[worker := reapers[reaper]]
            and (size := memory.held(tree)) > sizes[worker]
        }

    return await asyncio.to_thread(measure) if reapers else {}
