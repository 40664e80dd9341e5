"""`headrace.testing`, as a user's tests use it."""

import re
from datetime import timedelta

import pytest

from headrace import (
    Asset,
    approval,
    branch,
    condition,
    context,
    empty,
    run_workflow,
    sensor,
    shell,
    sleep,
    task,
    testing,
    wait_for_run,
    workflow,
)
from headrace.authoring.workflows import DEFINED_WORKFLOWS
from headrace_model.errors import UsageError
from tests.support.paths import CHECKOUT
from tests.support.site import states


@pytest.fixture(autouse=True)
def no_other_workflows():
    DEFINED_WORKFLOWS.clear()


@task(retries=2, retry_delay="1h")
def fetch():
    raise ConnectionError("no network")


@task(outlets=[Asset("orders")])
def load(number):
    return number * 2


@workflow
def ingest():
    load.map(fetch())


def test_retry_delays_are_skipped():
    run = testing.run(ingest)
    assert (run.state, run.elapsed) == ("failed", timedelta(hours=2))
    assert states(run) == {"fetch": "failed", "load": "upstream_failed"}
    assert run.tasks["fetch"].attempts == 3
    assert run.tasks["fetch"].error.startswith("ConnectionError: no network (at test_run.py:")


def test_a_stand_in_is_a_value_a_function_or_an_exception():
    run = testing.run(ingest, partition="p", replace={"fetch": [1, 2], load: lambda n: -n})
    assert run.tasks["load"].result == [-1, -2]
    assert run.tasks["load"].items["load[1]"].result == -2
    assert run.updates == [testing.Update("orders", "p")]
    for error in (KeyError, KeyError("k")):
        assert "KeyError" in testing.run(ingest, replace={fetch: error}).tasks["fetch"].error


def test_a_misspelt_name_is_refused():
    with pytest.raises(UsageError, match=r"no task 'fecth' to replace\. Did you mean 'fetch'"):
        testing.run(ingest, replace={"fecth": []})
    with pytest.raises(UsageError, match="no approval 'load'"):
        testing.run(ingest, approve={"load": True})


def test_tasks_get_their_context_in_this_process(tmp_path):
    seen = []

    @task
    def first():
        context().set("rows", 12)
        context().emit("raw", {"rows": 12})
        return "x" * 100_000

    @task
    def look(large, region):
        c = context()
        seen.extend([len(large), region, c.ds, c.files, c.events[1].data, c.get("first", "rows")])
        seen.extend([c.variable("tier"), c.secret("db")])
        return c.secret("db")

    @workflow
    def flow(region: str):
        look(first(), region)

    run = testing.run(
        flow,
        {"region": "eu"},
        at="2026-03-01",
        files=[tmp_path / "a.csv"],
        events=[{"name": "orders", "data": 7}],
        variables={"Tier": 1},
        secrets={"DB": "hunter22"},
    )
    assert seen == [100_000, "eu", "2026-03-01", [tmp_path / "a.csv"], 7, 12, 1, "hunter22"]
    assert run.tasks["first"].values == {"rows": 12}
    assert run.updates == [("raw", None, {"rows": 12})]
    assert "holds a secret" in run.tasks["look"].error


def test_every_kind_of_node_can_be_replaced():
    @branch
    def choose(): ...

    @workflow(on_success=pytest.fail)
    def flow():
        test = condition(1, "==", 2)
        test.true >> choose() >> [empty("a"), empty("b")]
        shell("exit 1", name="fake") >> shell("echo {{ tasks.fake.result }}!", name="real")
        wait_for_run("other") >> sleep("1d") >> run_workflow("child", {"n": 3})

    stand_ins = {"condition": True, choose: "b", "fake": "hi", "wait_for_other": None}
    stand_ins |= {"sleep": None, "run_child": lambda n: n + 1, ":on_success": None}
    run = testing.run(flow, replace=stand_ins)
    assert (run.state, run.elapsed) == ("success", timedelta(0))
    assert (run.tasks["a"].state, run.tasks["b"].state) == ("skipped", "success")
    assert (run.tasks["real"].result, run.tasks["run_child"].result) == ("hi!", 4)


@pytest.mark.parametrize(("answer", "state"), [(True, "success"), (False, "failed")])
def test_children_run_and_approvals_are_answered(answer, state):
    @workflow
    def child(n: int):
        sleep("1h") >> approval() >> load(n)

    @workflow
    def parent():
        run_workflow("child", {"n": 4})

    run = testing.run(parent, approve={"approval": answer})
    assert (run.state, run.elapsed) == (state, timedelta(hours=1))
    assert run.children[0].tasks["load"].result == (8 if answer else None)


def test_a_run_that_cannot_end_says_what_it_waits_for():
    @sensor
    def never():
        return False

    @workflow
    def stuck():
        never(), approval("Ship it?"), wait_for_run("other")

    with pytest.raises(testing.NeverEnds) as raised:
        testing.run(stuck)
    for wait in ("never in stuck was still false after 1,000 polls", "Ship it?", "run of other"):
        assert wait in str(raised.value)


def test_children_without_end_are_an_error():
    @workflow
    def again():
        run_workflow("again", wait=False)

    with pytest.raises(testing.NeverEnds, match="100 generations"):
        testing.run(again)


def test_a_sensor_is_polled_on_while_something_else_is_to_come():
    made = []

    @sensor(every="1m")
    def is_made():
        return bool(made)

    @workflow
    def flow():
        is_made()
        is_made.options(name="impatient", timeout="10m")()
        sleep("1h") >> task(lambda: made.append(1), name="make")()

    run = testing.run(flow, max_polls=3)
    assert (run.tasks["is_made"].state, run.tasks["impatient"].state) == ("success", "timed_out")


def test_an_interrupt_reaches_the_test():
    with pytest.raises(KeyboardInterrupt):
        testing.run(ingest, replace={fetch: KeyboardInterrupt})


def test_the_manuals_example_passes():
    page = CHECKOUT / "docs/reference/workflows/testing.md"
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[0], names)
    names["test_an_outage_is_waited_out"]()
    assert [each.name for each in DEFINED_WORKFLOWS] == ["ingest"]
