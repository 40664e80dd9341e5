"""The pool of real workers, when the attempt that uses one is stopped at an awkward moment."""

import asyncio

import psutil
import pytest

from headrace.environments.store import OWN_ENVIRONMENT
from headrace_events.system.aio import cancel_and_wait
from headrace_runner.supervisor import memory_watch
from headrace_runner.supervisor.worker_pool import WorkerPool


@pytest.fixture
async def pool():
    pool = WorkerPool(slots=1)
    yield pool
    await pool.close()


async def stop_once_begun(work):
    task = asyncio.create_task(work)
    await asyncio.sleep(0)
    await cancel_and_wait(task)
    assert task.cancelled()


async def test_a_worker_that_was_being_stopped_is_forgotten(pool):
    worker = await pool.take("code", OWN_ENVIRONMENT, unused=True)
    await stop_once_begun(pool.give_back(worker, reusable=False))
    assert (pool.size, pool.bundles) == (0, set())


async def test_a_worker_that_was_being_started_leaves_nothing_open(pool):
    await pool.take("code", OWN_ENVIRONMENT, unused=True)
    before = psutil.Process().num_fds()
    await stop_once_begun(pool.take("code", OWN_ENVIRONMENT, unused=True))
    assert psutil.Process().num_fds() <= before


async def test_a_task_is_not_killed_for_the_memory_limit_of_the_one_before(pool, monkeypatch):
    measure, has_looked = memory_watch._larger_than, asyncio.Event()

    async def change_task_meanwhile(limits):
        found = await measure(limits)
        if found and limits.get(worker) == 1:
            await pool.give_back(worker, reusable=True)
            await pool.take("code", OWN_ENVIRONMENT, unused=False, memory_limit=2**40)
        elif worker.memory_limit != 1:
            has_looked.set()
        return found

    monkeypatch.setattr(memory_watch, "_larger_than", change_task_meanwhile)
    worker = await pool.take("code", OWN_ENVIRONMENT, unused=True, memory_limit=1)
    await has_looked.wait()
    assert worker.is_alive
