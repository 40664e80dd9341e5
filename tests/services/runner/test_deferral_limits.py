"""The bounds on deferrals that take minutes or a thousand tasks to reach, here made small."""

import asyncio
from types import SimpleNamespace

from headrace_events.messages.attempts import Outcome
from headrace_events.messages.work import Checkpoint
from headrace_model.policy import Policy
from headrace_runner.protocol import Finished, FromShared, Start, Stop
from headrace_runner.supervisor import deferrals, shared_workers
from headrace_runner.supervisor.deferrals import Deferrals
from headrace_runner.supervisor.shared_workers import SharedWorkers
from headrace_runner.supervisor.supervision import Launch

WOKEN = Finished(Outcome.RESCHEDULED, checkpoint=Checkpoint(b"state"))


async def deferred(tracked, name, *, can_move=False):
    """A wait that has begun, and the future that wakes it."""
    begun, wakes = asyncio.Event(), asyncio.Future()

    async def wait(deferral):
        begun.set()
        return await wakes

    task = asyncio.create_task(tracked.defer(name, wait, can_move=can_move))
    await begun.wait()
    return task, wakes


def test_a_wait_beyond_the_most_keeps_its_slot_and_so_needs_none_given(monkeypatch):
    monkeypatch.setattr(deferrals, "MAX_DEFERRALS", 1)

    async def check():
        tracked = Deferrals(lambda: None)
        (first, wakes_first), (extra, wakes_extra) = [await deferred(tracked, it) for it in "ab"]
        assert list(tracked.listed) == ["a"]
        wakes_first.set_result(WOKEN)
        wakes_extra.set_result(WOKEN)
        assert (await extra, first.done(), tracked.listed["a"].has_woken) == (WOKEN, False, True)
        tracked.give_slot("a")
        assert (await first, tracked.listed) == (WOKEN, {})

    asyncio.run(check())


def test_a_drain_ends_a_wait_that_cannot_move_after_its_grace_unless_it_is_withdrawn(monkeypatch):
    monkeypatch.setattr(deferrals, "DRAIN_GRACE_SECONDS", 0.05)

    async def check():
        tracked, errors = Deferrals(lambda: None), []
        begun = [await deferred(tracked, name, can_move=name == "moves") for name in names]
        tracked.note_withdrawn("withdrawn")
        tracked.drain()
        for task, _ in begun[:2]:
            task.add_done_callback(lambda done: errors.append(done.result().error))
        assert (await begun[0][0]).outcome is Outcome.LOST
        assert [error.partition("the wait ")[2] for error in errors] == [
            "moves to another.",
            "cannot move to another.",
        ]
        assert list(tracked.listed) == ["withdrawn"]

    names = ("stays", "moves", "withdrawn")
    asyncio.run(check())


class Pool:
    """Its first worker never answers. In any later one an attempt wakes at once."""

    def __init__(self):
        self.workers, self.given_back = [], []

    async def take(self, *_, **__):
        worker, is_first = (
            SimpleNamespace(heard=[], is_alive=True, shared_by=None),
            not self.workers,
        )

        def send(order):
            worker.heard.append(order.frame)
            if not is_first:
                worker.on_frame(FromShared(order.number, WOKEN))

        async def stop():
            worker.is_alive = False
            worker.on_frame(None)

        worker.send, worker.stop, worker.drain_output = send, stop, lambda: None
        self.workers.append(worker)
        return worker

    async def give_back(self, worker, reusable):
        self.given_back.append(worker)


def test_a_wait_that_overruns_its_timeout_loses_its_process_and_the_others_start_again(monkeypatch):
    monkeypatch.setattr(shared_workers, "_SECONDS_LATE", 0.01)
    monkeypatch.setattr(shared_workers, "_SECONDS_TO_END", 0.01)
    pool, printed = Pool(), []

    def start(task):
        return Start(None, task, 1, b"", "", "", saved_state=b"")

    async def check():
        workers, deferral = SharedWorkers(pool), SimpleNamespace(is_withdrawn=False)

        def run(task, seconds):
            launch = Launch(start(task), Policy(), "code", None, None, None, printed.append, None)
            return workers.run_deferral(launch, Checkpoint(b"", seconds=seconds), deferral)

        return await asyncio.gather(run("stuck", 0), run("other", None))

    stuck, other = asyncio.run(check())
    assert (stuck.outcome, other) == (Outcome.TIMED_OUT, WOKEN)
    heard = [worker.heard for worker in pool.workers]
    assert heard == [
        [start("stuck"), start("other"), Stop(is_withdrawn=False)],
        [start("other")],
    ]
    assert (len(printed), pool.given_back) == (1, pool.workers)
