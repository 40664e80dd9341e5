"""The bounds on waits that take minutes or a thousand tasks to reach, here made small."""

import asyncio
from types import SimpleNamespace

from headrace_events.messages.attempts import Outcome
from headrace_events.messages.work import Checkpoint
from headrace_runner.protocol import Dismiss, Finished, FromGuest
from headrace_runner.supervisor import deferral_hosts, deferrals
from headrace_runner.supervisor.deferral_hosts import Guest, WaitingRooms
from headrace_runner.supervisor.deferrals import Waits
from headrace_runner.supervisor.worker_process import WorkerDied

WOKEN = Finished(Outcome.RESCHEDULED, checkpoint=Checkpoint(b"state"))


async def sitting(among, name, *, can_move=False):
    """A wait that has begun, and the future that wakes it."""
    begun, wakes = asyncio.Event(), asyncio.Future()

    async def wait(stay):
        begun.set()
        return await wakes

    task = asyncio.create_task(among.sit_out(name, wait, can_move=can_move))
    await begun.wait()
    return task, wakes


def test_a_wait_beyond_the_most_keeps_its_slot_and_so_needs_none_given(monkeypatch):
    monkeypatch.setattr(deferrals, "MOST_WAITS", 1)

    async def check():
        among = Waits(lambda: None)
        (first, wakes_first), (extra, wakes_extra) = [await sitting(among, it) for it in "ab"]
        assert list(among.listed) == ["a"]
        wakes_first.set_result(WOKEN)
        wakes_extra.set_result(WOKEN)
        assert (await extra, first.done(), among.listed["a"].has_woken) == (WOKEN, False, True)
        among.give_slot("a")
        assert (await first, among.listed) == (WOKEN, {})

    asyncio.run(check())


def test_a_drain_ends_a_wait_that_cannot_move_after_its_grace_unless_it_is_withdrawn(monkeypatch):
    monkeypatch.setattr(deferrals, "DRAIN_GRACE_SECONDS", 0.05)

    async def check():
        among, errors = Waits(lambda: None), []
        begun = [await sitting(among, name, can_move=name == "moves") for name in names]
        among.note_withdrawn("withdrawn")
        among.drain()
        for task, _ in begun[:2]:
            task.add_done_callback(lambda done: errors.append(done.result().error))
        assert (await begun[0][0]).outcome is Outcome.LOST
        assert [error.partition("the wait ")[2] for error in errors] == [
            "moves to another.",
            "cannot move to another.",
        ]
        assert list(among.listed) == ["withdrawn"]

    names = ("stays", "moves", "withdrawn")
    asyncio.run(check())


class Pool:
    """Its first worker never answers. In any later one a guest wakes at once."""

    def __init__(self):
        self.workers, self.given_back = [], []

    async def take(self, *_, unused):
        said, heard, is_first = asyncio.Queue(), [], not self.workers

        def send(order):
            heard.append(order.frame)
            if not is_first:
                said.put_nowait(FromGuest(order.guest, WOKEN))

        async def receive():
            if frame := await said.get():
                return frame
            raise WorkerDied

        async def stop():
            said.put_nowait(None)

        self.workers.append(SimpleNamespace(send=send, receive=receive, stop=stop, heard=heard))
        return self.workers[-1]

    async def give_back(self, worker, reusable):
        self.given_back.append(worker)


def test_a_wait_that_overruns_its_timeout_loses_its_process_and_the_others_start_again(monkeypatch):
    monkeypatch.setattr(deferral_hosts, "_SECONDS_LATE", 0.01)
    monkeypatch.setattr(deferral_hosts, "_SECONDS_TO_LEAVE", 0.01)
    ready = SimpleNamespace(bundle=SimpleNamespace(digest="code"))
    pool, printed = Pool(), []

    def start(task):
        return SimpleNamespace(task=task, is_last=False)

    async def check():
        rooms, stay = WaitingRooms(pool), SimpleNamespace(is_withdrawn=False)
        guests = [
            Guest(ready, start(name), None, None, seconds, None, printed.append)
            for name, seconds in (("stuck", 0), ("other", None))
        ]
        return await asyncio.gather(*(rooms.host(guest, stay) for guest in guests))

    stuck, other = asyncio.run(check())
    assert (stuck.outcome, other) == (Outcome.TIMED_OUT, WOKEN)
    heard = [worker.heard for worker in pool.workers]
    assert heard == [
        [start("stuck"), start("other"), Dismiss(is_withdrawn=False)],
        [start("other")],
    ]
    assert (len(printed), pool.given_back) == (1, pool.workers)
