"""Pools with a rate."""

import random
from datetime import timedelta

import msgspec
import pytest

from headrace import Pool
from headrace_dispatcher.core.rates import Rates, StartsExpire
from headrace_events.messages.attempts import Deferral, SlotGiven, TaskWithdrawn
from headrace_events.messages.operations import AskDispatcher, Reply
from headrace_events.messages.replies import DispatchState, PoolState, QueueLoad
from tests.support.cores import Driver, only
from tests.support.dispatching import LEASE, Dispatching, attempt, ready


@pytest.fixture
def dispatcher():
    return Dispatching()


def tasks(names, rate, slots=None, pool="api", **more):
    return [ready(name, limits=(Pool(pool, slots, rate),), **more) for name in names]


def rate_rows(driver):
    return [value for key, value in driver.state.items() if key.startswith("rate/")]


def restart(dispatcher):
    dispatcher.driver.restore()
    dispatcher.advance(0)


def state_of(dispatcher):
    dispatcher.send(AskDispatcher(request="ask", workflow="", by="someone", run_id="run"))
    answer = dispatcher.driver.unpack(only(Reply, dispatcher.messages)[-1].answer)
    return msgspec.json.decode(answer, type=DispatchState)


@pytest.mark.parametrize("restarted", [False, True])
def test_the_span_slides_and_a_timer_ends_the_wait(dispatcher, restarted):
    assert dispatcher.send(*tasks("a", "2/3s"), dispatcher.status(slots=9)) == ["a"]
    dispatcher.advance(0.25)
    dispatcher.beat(slots=9)
    dispatcher.advance(2)
    assert dispatcher.send(*tasks("bcd", "2/3s")) == ["b"]
    dispatcher.beat(slots=9)
    if restarted:
        restart(dispatcher)
    assert dispatcher.beat(slots=9) == []
    assert (dispatcher.advance(0.999), dispatcher.advance(0.001)) == ([], ["c"])
    assert dispatcher.beat(slots=9) == []
    assert (dispatcher.advance(1.999), dispatcher.advance(0.001)) == ([], ["d"])


@pytest.mark.parametrize("restarted", [False, True])
def test_the_span_of_a_task_that_loads_begins_once_it_has_started(dispatcher, restarted):
    assert dispatcher.send(*tasks("ab", "1/s"), dispatcher.status(slots=9)) == ["a"]
    assert dispatcher.beat(slots=9, received=0) + dispatcher.advance(2) == []
    if restarted:
        restart(dispatcher)
    assert dispatcher.beat(slots=9, holding="a", loading=(1,)) + dispatcher.advance(2) == []
    assert "1s after one that is now loading has started" in state_of(dispatcher).reasons["b"]
    assert dispatcher.beat(slots=9, holding="a") + dispatcher.advance(0.9) == []
    assert dispatcher.beat(slots=9, holding="a") + dispatcher.advance(0.1) == ["b"]


def test_it_spans_runners_obeys_priority_and_delays_no_other_pool(dispatcher):
    runners = dispatcher.status("one", slots=3), dispatcher.status("two", slots=3)
    urgent = tasks("cde", "2/m", priority=1)
    others = *tasks("f", "2/m", pool="other"), ready("g")
    assert dispatcher.send(*tasks("ab", "2/m"), *urgent, *others, *runners) == [*"cdfg"]


def test_a_task_needs_both_a_slot_and_the_rate(dispatcher):
    assert dispatcher.send(*tasks("abc", "2/3s", slots=1), dispatcher.status(slots=9)) == ["a"]
    assert dispatcher.beat(slots=9, holding="a") == []
    assert (dispatcher.beat(slots=9), dispatcher.beat(slots=9)) == (["b"], [])
    assert dispatcher.advance(3) == ["c"]


def test_a_deploy_that_changes_the_count_forgets_no_start(dispatcher):
    dispatcher.send(*tasks("ab", "2/m"), dispatcher.status(slots=9))
    assert dispatcher.send(dispatcher.status(slots=9), *tasks("cde", "3/m")) == ["c"]


def test_what_never_began_uses_no_start(dispatcher):
    dispatcher.send(*tasks("abc", "1/h"), dispatcher.status())
    dispatcher.send(TaskWithdrawn(attempt("b")), dispatcher.status(draining=True, received=0))
    assert len(dispatcher.beat("other", slots=9)) == 1


def test_an_attempt_that_is_lost_may_have_started(dispatcher):
    dispatcher.send(*tasks("ab", "1/5s"), dispatcher.status())
    dispatcher.beat(holding=["a"], loading=(1,))
    dispatcher.advance(LEASE + 2)
    assert dispatcher.beat("other") == []
    assert dispatcher.advance(5) == ["b"]


def test_to_resume_is_not_to_start(dispatcher):
    dispatcher.send(*tasks("a", "1/h"), dispatcher.status())
    dispatcher.beat(holding="a", waits=(Deferral(attempt("a").id, 1, has_woken=True),))
    assert len(only(SlotGiven, dispatcher.messages)) == 1


@pytest.mark.parametrize("restarted", [False, True])
def test_a_quiet_pool_leaves_nothing(dispatcher, restarted):
    dispatcher.send(*tasks("ab", "2/3s"), dispatcher.status(slots=9))
    dispatcher.beat(slots=9)
    assert rate_rows(dispatcher.driver)
    if restarted:
        restart(dispatcher)
    dispatcher.advance(3)
    machine = dispatcher.driver.machine
    assert not rate_rows(dispatcher.driver)
    assert not any(vars(machine.core._rates).values())
    assert machine.timers.get("rate/api/3.0") is None


def test_it_says_when_the_wait_ends_and_asks_for_no_runner_meanwhile(dispatcher):
    dispatcher.send(*tasks("abc", "1/m"), dispatcher.status())
    dispatcher.beat()
    end = dispatcher.driver.now + timedelta(minutes=1)
    dispatcher.advance(2)
    state = state_of(dispatcher)
    assert state.reasons["b"] == (
        "The pool api has reached its rate of 1/m. "
        f"Its next task can start in 58s (at {end:%F %T} UTC)."
    )
    assert state.pools == [PoolState("api", None, 0, 2, "1/m")]
    assert state.load == {"default": QueueLoad(waiting=2, demand=0)}


class OnlyRates(Rates):
    def handle(self, step, event):
        self.expire(step, event.window)


@pytest.mark.parametrize(("rate", "slack"), [("7/m", 0), ("300/m", 0.01), ("100000/d", 0.01)])
def test_random_starts_keep_to_the_rate_in_little_state(rate, slack):
    limits, driver, chance = (
        [Pool("api", rate=rate)],
        Driver(OnlyRates, StartsExpire),
        random.Random(1),
    )
    count, span = limits[0].rate.count, timedelta(seconds=limits[0].rate.seconds)
    starts = []
    for _ in range(1500):
        driver.advance(chance.expovariate(400 / span.total_seconds()))
        if chance.random() < 0.02:
            driver.restore()
        rates = driver.machine.core
        used = count - rates.room(limits, count)
        least, most = (
            sum(at > driver.now - it for at in starts) for it in (span, span * (1 + slack))
        )
        assert least <= used <= most
        if used < count:
            driver.step(lambda step, rates=rates: rates.count_start(step, limits))
            starts.append(driver.now)
        assert len(*rate_rows(driver)) < 4000
