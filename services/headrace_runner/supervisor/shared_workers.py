"""The workers that many attempts share: shared tasks, and Airflow's deferred ones."""

import asyncio
from collections.abc import Hashable
from itertools import count

from msgspec.structs import replace

from headrace_events.messages.attempts import Outcome
from headrace_events.messages.work import Checkpoint
from headrace_events.system.aio import finish_even_if_cancelled
from headrace_runner import protocol
from headrace_runner.protocol import Finished, FromShared, Printed, Stop, ToShared
from headrace_runner.supervisor.deferrals import ActiveDeferral
from headrace_runner.supervisor.supervision import Launch, Supervision
from headrace_runner.supervisor.worker_pool import WorkerPool
from headrace_runner.supervisor.worker_process import Worker

# After a crash, deferrals restart in smaller workers, until the one at fault is alone.
_SIZES = (100, 10, 1)
# A shared task cannot restart. Its retry goes to one of this many, so most avoid the one at fault.
_WORKERS_AFTER_CRASH = 8
_CRASHED_TASKS_KEPT = 20_000
_SECONDS_LATE = 60  # allowed beyond a deferral's own timeout
_SECONDS_TO_END = 5
_SECONDS_TO_END_A_TASK = 10  # longer, as the others in its worker would be lost
_SECONDS_TO_CANCEL_ITS_WORK = 35  # a withdrawn deferral also cancels what it was waiting for
_LAST_OUTPUT_BYTES = 2000
_STARTS_AGAIN = b"The process that it shared has ended, so the wait starts again.\n"


class _SharedWorker:
    def __init__(self, worker: Worker, key: Hashable) -> None:
        self.worker = worker
        self.key = key  # attempts with the same one may share it
        self.attempts: dict[int, Supervision] = {}
        self.is_open = True
        self.has_run_code = False
        self.stopped_for: protocol.Start | None = None  # a stuck attempt, which is not a crash
        self.last_output = b""  # that is no attempt's, such as the stack of a crash
        self._running: dict[int, asyncio.Future[None]] = {}  # until the attempt's code has stopped
        worker.on_frame, worker.on_output = self._on_frame, self._on_output

    def add(self, number: int, launch: Launch) -> Supervision:
        self._running[number] = asyncio.Future()
        self.attempts[number] = Supervision(
            launch, lambda frame: self.worker.send(ToShared(number, frame))
        )
        if not self.worker.is_alive:
            self._on_frame(None)
        return self.attempts[number]

    async def remove(self, number: int, seconds: float, *, is_withdrawn: bool = False) -> None:
        """Returns only once the attempt's code has stopped, even if it is cancelled."""
        try:
            if number in self._running:
                await finish_even_if_cancelled(self._stop(number, seconds, is_withdrawn))
        finally:
            self.attempts.pop(number).close()

    async def _stop(self, number: int, seconds: float, is_withdrawn: bool) -> None:
        if self.worker.is_alive:
            self.worker.send(ToShared(number, Stop(is_withdrawn)))
        # In steps, so that a runner that was paused or busy reads what the worker said meanwhile.
        for _ in range(10):
            if running := self._running.get(number):
                await asyncio.wait([running], timeout=seconds / 10)
        if number in self._running:  # a thread that blocks ends only with its process
            if self.worker.is_alive:
                self.stopped_for = self.stopped_for or self.attempts[number].launch.start
            self.is_open = False
            await self.worker.stop()

    def _on_frame(self, received: protocol.FromWorker | None) -> None:
        if received is None:
            self.worker.drain_output()
            self.is_open = False
            for each in self.attempts.values():
                each.end(None)
            for running in self._running.values():  # the entry stays until its processes are gone
                if not running.done():
                    running.set_result(None)
        elif isinstance(received, FromShared) and (attempt := self.attempts.get(received.number)):
            if isinstance(frame := received.frame, Printed):
                attempt.launch.on_output(frame.data)
                return
            if isinstance(frame, Finished):
                self.worker.drain_output()
                self.is_open &= not (frame.worker_exits or frame.needs_unused_worker)
                self._running.pop(received.number).set_result(None)
            attempt.on_frame(frame)
            self.has_run_code |= attempt.has_loaded

    def _on_output(self, data: bytes) -> None:
        if len(self.attempts) == 1:
            next(iter(self.attempts.values())).launch.on_output(data)
        elif len(both := self.last_output + data) > _LAST_OUTPUT_BYTES:
            # Whole lines, as the rest of a secret that was cut would not be masked.
            self.last_output = both[-_LAST_OUTPUT_BYTES:].partition(b"\n")[2]
        else:
            self.last_output = both


class SharedWorkers:
    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._workers: list[_SharedWorker] = []
        self._placing = asyncio.Lock()
        self._numbers = count()
        self._group_of_retry: dict[tuple[str, str], int] = {}  # by run and task

    async def run_task(self, launch: Launch, file: str) -> Finished:
        """Tasks share a worker if their workflows are in one file, whose set-up then suits all."""
        start, number = replace(launch.start, reports_loaded=True), next(self._numbers)
        task = start.attempt.run_id, start.task
        key = launch.bundle, file, self._group_of_retry.pop(task, None)
        while True:
            shared, attempt = await self._place(launch, number, key, None, shared_by=file)
            try:
                attempt.begin(start)
                finished = await attempt.outcome
            finally:
                await self._leave(shared, number, _SECONDS_TO_END_A_TASK)
            if finished and not finished.needs_unused_worker:
                return finished
            # One that never began goes to another worker, unless it is loading that ends them.
            can_move = not attempt.has_loaded and (shared.has_run_code or shared.stopped_for)
            if not (finished or can_move):
                self._keep_retry_apart(task, number)
                launch.on_output(shared.last_output)
                return await _lost_with(shared)

    async def run_deferral(
        self, launch: Launch, checkpoint: Checkpoint, deferral: ActiveDeferral
    ) -> Finished:
        start = replace(launch.start, saved_state=checkpoint.state, reports_loaded=False)
        seconds = None if checkpoint.seconds is None else checkpoint.seconds + _SECONDS_LATE
        sizes, number = [1] if launch.policy.isolated else list(_SIZES), next(self._numbers)
        while True:
            key = launch.bundle, launch.preload, sizes[0]
            shared, attempt = await self._place(launch, number, key, sizes[0])
            try:
                attempt.begin(start)
                has_ended, _ = await asyncio.wait([attempt.outcome], timeout=seconds)
            finally:
                is_withdrawn = deferral.is_withdrawn
                grace = _SECONDS_TO_CANCEL_ITS_WORK if is_withdrawn else _SECONDS_TO_END
                await self._leave(shared, number, grace, is_withdrawn=is_withdrawn)
            if not has_ended:
                return Finished(Outcome.TIMED_OUT, error="The wait went on past its timeout.")
            if finished := attempt.outcome.result():
                return finished
            if not shared.stopped_for:
                sizes.pop(0)
            if not sizes:
                error = f"The task's process {await shared.worker.stop()}."
                return Finished(Outcome.FAILED, error=error)
            launch.on_output(_STARTS_AGAIN)

    async def _place(
        self,
        launch: Launch,
        number: int,
        key: Hashable,
        size: int | None,
        shared_by: str | None = None,
    ) -> tuple[_SharedWorker, Supervision]:
        async with self._placing:
            for shared in self._workers:
                if shared.key == key and shared.is_open and len(shared.attempts) != size:
                    break
            else:
                worker = await self._pool.take(
                    launch.bundle,
                    launch.environment,
                    launch.preload,
                    unused=not shared_by,
                    shared_by=shared_by,
                )
                self._workers.append(shared := _SharedWorker(worker, key))
            return shared, shared.add(number, launch)

    async def _leave(
        self, shared: _SharedWorker, number: int, seconds: float, *, is_withdrawn: bool = False
    ) -> None:
        try:
            await shared.remove(number, seconds, is_withdrawn=is_withdrawn)
        finally:
            if not shared.attempts:
                self._workers.remove(shared)
                stays_warm = shared.is_open and shared.worker.shared_by is not None
                await self._pool.give_back(shared.worker, reusable=stays_warm)

    def _keep_retry_apart(self, task: tuple[str, str], number: int) -> None:
        if len(self._group_of_retry) >= _CRASHED_TASKS_KEPT:
            self._group_of_retry.clear()
        self._group_of_retry[task] = number % _WORKERS_AFTER_CRASH


async def _lost_with(shared: _SharedWorker) -> Finished:
    if stuck := shared.stopped_for:
        error = (
            f"The process that the task shared was killed, as {stuck.task} of run "
            f"{stuck.attempt.run_id} had not stopped {_SECONDS_TO_END_A_TASK} seconds after its "
            "timeout or cancel. Its thread was still running, or a task blocked the event loop."
        )
        return Finished(Outcome.LOST, error=error)
    error = f"The process that the task shared {await shared.worker.stop()}."
    return Finished(Outcome.FAILED, error=error)
