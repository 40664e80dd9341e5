"""Leases and rates when clocks jump or differ, and runners that another knows to be gone."""

from datetime import timedelta

import msgspec
import pytest

from headrace import Pool
from headrace_events.messages.operations import AskDispatcher, Reply
from headrace_events.messages.replies import DispatchState
from headrace_events.processor.step import Origin
from headrace_events.records import Partition
from tests.support.cores import only
from tests.support.dispatching import LEASE, Dispatching, ready

JUMPS = pytest.mark.parametrize("by", [timedelta(hours=1), timedelta(hours=-1)])


@JUMPS
def test_a_lease_keeps_its_length(by):
    dispatcher = Dispatching()
    dispatcher.send(ready("a"), dispatcher.status())
    dispatcher.beat(holding=["a"])
    dispatcher.advance(10)
    dispatcher.driver.jump(by)
    dispatcher.advance(LEASE - 10)
    assert dispatcher.ends() == []
    dispatcher.advance(1)
    assert dispatcher.ends() == [("a", "lost")]


@JUMPS
def test_a_rate_keeps_its_span(by):
    dispatcher = Dispatching()
    tasks = [ready(name, limits=(Pool("api", rate="1/3s"),)) for name in "ab"]
    assert dispatcher.send(*tasks, dispatcher.status(slots=9)) == ["a"]
    dispatcher.beat(slots=9)
    dispatcher.driver.jump(by)
    assert (dispatcher.advance(2.9), dispatcher.advance(0.1)) == ([], ["b"])


@pytest.mark.parametrize(("ahead", "reported"), [(600, 600), (-600, -600), (-2, 0)])
def test_a_runner_whose_clock_differs_gets_work_and_is_reported(ahead, reported):
    dispatcher = Dispatching()
    written = Origin(Partition("runners", 0), 0, dispatcher.driver.now.timestamp() + ahead)
    dispatcher.driver.send(dispatcher.status(), written)
    assert dispatcher.send(ready("a"), AskDispatcher("ask", "", "someone")) == ["a"]
    answer = dispatcher.driver.unpack(only(Reply, dispatcher.messages)[-1].answer)
    assert msgspec.json.decode(answer, type=DispatchState).runners[0].clock_ahead == reported


def test_a_runner_that_is_gone_loses_its_attempts_at_once_and_stays_gone():
    dispatcher = Dispatching()
    dispatcher.send(ready("a"), dispatcher.status("old"))
    dispatcher.beat("old", holding=["a"])
    dispatcher.send(ready("b"), dispatcher.status("other"))
    for _ in range(2):
        dispatcher.beat("new", slots=0, gone=("old", "unknown"))
    assert dispatcher.ends() == [("a", "lost")]
    assert dispatcher.send(ready("c"), dispatcher.status("old", slots=9)) == []
