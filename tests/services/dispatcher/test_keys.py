"""Keys take turns at slots and pools, and a pool can be per key."""

import msgspec
import pytest

from headrace import Pool
from headrace_dispatcher.core.backlog import Backlog, Lane
from headrace_events.messages.attempts import Deferral, SlotGiven, TaskWithdrawn
from headrace_events.messages.operations import AskDispatcher, Reply
from headrace_events.messages.replies import DispatchState, PoolState, QueueLoad
from tests.support.cores import only
from tests.support.dispatching import Dispatching, attempt, ready

EACH = Pool("api", slots=1, per_key=True)


@pytest.fixture
def dispatcher():
    return Dispatching()


def tasks(names, *limits):
    """The first letter of a name is its workflow, and the second its key."""
    return [ready(name, limits=limits, key=name[1].strip("_") or None) for name in names.split()]


def state_of(dispatcher):
    dispatcher.send(AskDispatcher(request="ask", workflow="", by="someone", run_id="run"))
    answer = dispatcher.driver.unpack(only(Reply, dispatcher.messages)[-1].answer)
    return msgspec.json.decode(answer, type=DispatchState)


def remembered(dispatcher):
    core = dispatcher.driver.machine.core
    parts = (vars(each).values() for each in (core._backlog, core._usage, core._rates))
    in_memory = [held for part in parts for held in part if isinstance(held, dict) and held]
    return in_memory + [row for row in dispatcher.driver.state if row.startswith(("rate", "task"))]


@pytest.mark.parametrize(("slots", "limits"), [(1, ()), (9, (Pool("db", slots=1),))])
def test_keys_take_turns_within_their_workflows_share(dispatcher, slots, limits):
    dispatcher.send(*tasks("wa1 wa2 wa3 wa4 wb1 wb2 wc1 x_1 x_2", *limits))
    order = [name for _ in range(9) for name in dispatcher.beat(slots=slots)]
    assert order == ["wa1", "x_1", "wb1", "x_2", "wc1", "wa2", "wb2", "wa3", "wa4"]


@pytest.mark.parametrize("restarted", [False, True])
def test_each_key_has_the_slots_to_itself_across_workflows(dispatcher, restarted):
    waiting = tasks("wa1 wa2 xa3 wb1 w_1 w_2", EACH)
    assert dispatcher.send(*waiting, dispatcher.status(slots=9)) == ["wa1", "wb1", "w_1"]
    if restarted:
        dispatcher.driver.restore()
        dispatcher.advance(0)
    assert dispatcher.beat(slots=9, holding=["wa1", "w_1"]) == []
    state = state_of(dispatcher)
    assert state.reasons["xa3"].startswith("The pool api (key 'a') is full, held by wa1 of w")
    assert state.reasons["w_2"].startswith("The pool api (no key) is full")
    assert state.pools == [PoolState("api", 1, 2, 3, per_key=True)]
    assert dispatcher.beat(slots=9, holding=["w_1"]) == ["wa2"]
    assert sorted(dispatcher.beat(slots=9)) == ["w_2", "xa3"]
    dispatcher.beat(slots=9)
    assert not remembered(dispatcher)


@pytest.mark.parametrize("key", ["a", "x/1.0", "two\nlines '🦆'"])
def test_each_key_has_the_rate_to_itself_and_is_forgotten_after_its_span(dispatcher, key):
    pool = Pool("api", rate="1/2s", per_key=True)
    hot = [ready(name, limits=(pool,), key=key) for name in ("wa1", "wa2")]
    assert dispatcher.send(*hot, *tasks("wb1", pool), dispatcher.status(slots=9)) == ["wa1", "wb1"]
    assert dispatcher.beat(slots=9) == []
    assert f"api (key {key!r}) has reached its rate of 1/2s" in state_of(dispatcher).reasons["wa2"]
    assert (dispatcher.advance(1.9), dispatcher.advance(0.1)) == ([], ["wa2"])
    dispatcher.beat(slots=9)
    dispatcher.advance(2)
    assert not remembered(dispatcher)


def test_a_lost_runner_and_a_withdrawal_leave_nothing_of_a_key(dispatcher):
    dispatcher.send(*tasks("wa1 wa2 wa3", EACH), dispatcher.status(slots=9))
    dispatcher.send(TaskWithdrawn(attempt("wa2")), dispatcher.status(holding=["wa1"]))
    dispatcher.advance(40)
    assert dispatcher.beat("other") == ["wa3"]
    dispatcher.send(*tasks("wa4", EACH))
    dispatcher.beat("other", slots=2, holding=["wa3"])
    dispatcher.send(TaskWithdrawn(attempt("wa4")), dispatcher.status("other"))
    assert not remembered(dispatcher)


def test_a_deferred_task_frees_its_keys_slot_and_waits_for_it_again(dispatcher):
    dispatcher.send(*tasks("wa1 wa2", EACH), dispatcher.status(slots=9))
    id = attempt("wa1").id
    assert dispatcher.beat(slots=9, holding=["wa1"], waits=(Deferral(id, 1),)) == ["wa2"]
    woken = (Deferral(id, 1, has_woken=True),)
    dispatcher.beat(slots=9, holding=["wa1", "wa2"], waits=woken)
    assert not only(SlotGiven, dispatcher.messages)
    dispatcher.beat(slots=9, holding=["wa1"], waits=woken)
    assert only(SlotGiven, dispatcher.messages) == [SlotGiven("r", id)]


def test_a_hot_key_asks_for_no_more_runners_than_it_could_use(dispatcher):
    dispatcher.send(*tasks("wa1 wa2 wa3 wb1", EACH))
    assert state_of(dispatcher).load["default"] == QueueLoad(4, 0, 2)


def test_a_blocked_key_is_looked_at_once_however_many_tasks_pass_it():
    asked = []
    backlog = Backlog(lambda limit: asked.append(limit) or limit.name.startswith("free"))
    lane = Lane("default", (), (False, 0), per_key=(EACH,))
    for arrival, name in enumerate(f"{kind}{n}" for kind in ("full", "free") for n in range(500)):
        backlog.add(name, lane, "flow", arrival, name, (Pool(name, 1),))
    assert [backlog.take(lambda lane: True) for _ in range(500)] == [
        (f"free{n}", lane) for n in range(500)
    ]
    assert len(asked) == 1000
