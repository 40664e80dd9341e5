"""Rates in `headrace.testing`, where their waits are skipped."""

from datetime import timedelta

import pytest

from headrace import Asset, Pool, context, empty, sensor, task, testing, workflow


def test_a_map_takes_as_long_as_its_rate_needs_and_holds_up_nothing_else():
    order = []

    @workflow
    def flow():
        task(lambda n: order.append(n), name="call", pool=Pool("api", rate="2/h")).map([*range(5)])
        empty("first") >> task(lambda: order.append("other"), name="other")()

    run = testing.run(flow)
    assert (run.state, run.elapsed) == ("success", timedelta(hours=2))
    assert order.index("other") < order.index(2)


def test_retries_and_polls_count():
    pool, answers = Pool("api", rate="1/h"), iter([False, False, True])

    @workflow
    def flow():
        flaky = task(lambda: 1 / (context().attempt - 1), name="flaky", retries=1, pool=pool)
        flaky() >> sensor(lambda: next(answers), name="poll", every="1s", pool=pool)()

    run = testing.run(flow)
    assert (run.state, run.elapsed) == ("success", timedelta(hours=4))


def test_a_run_can_time_out_while_it_waits_for_a_rate():
    @workflow(timeout="90m")
    def flow():
        task(lambda n: n, name="call", pool=Pool("api", rate="1/h")).map([1, 2, 3])

    run = testing.run(flow)
    assert (run.state, run.elapsed) == ("failed", timedelta(minutes=90))


def test_sensors_that_stay_false_are_noticed_though_one_always_waits_for_the_rate():
    @workflow
    def flow():
        for name in "ab":
            sensor(lambda: False, name=name, every="1s", pool=Pool("api", rate="1/m"))()

    with pytest.raises(testing.NeverEnds, match="still false"):
        testing.run(flow, max_polls=5)


@pytest.mark.parametrize(("per_key", "hours"), [(True, 1), (False, 2)])
def test_a_rate_can_be_per_key(per_key, hours):
    @workflow(on=Asset("orders").key_by("data"))
    def flow():
        empty("call", pool=Pool("api", rate="1/h", per_key=per_key))

    fed = testing.feed(flow, [testing.event(Asset("orders"), key) for key in "aab"])
    assert max(run.elapsed for run in fed.runs) == timedelta(hours=hours)


def test_a_run_in_a_test_can_have_a_key():
    run = testing.run(workflow(lambda: task(lambda: context().key, name="own")(), name="f"), key=7)
    assert run.key == run.tasks["own"].result == "7"
