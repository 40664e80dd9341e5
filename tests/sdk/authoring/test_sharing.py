"""Which tasks may be shared."""

import functools

import pytest

from headrace import approval, context, group, sensor, shell, task, testing, workflow
from headrace_model.errors import DefinitionError
from tests.support.planning import build


async def waits(number=0):
    return number, context().task


def works():
    pass


@group(defaults={"shared": True})
def shares():
    task(works)()


@pytest.mark.parametrize(
    ("defaults", "body", "refusal"),
    [
        ({}, lambda: task(works, shared=True), "'works' cannot have shared=True"),
        ({}, lambda: task(works).options(shared=True)(), "not an `async def`"),
        ({}, lambda: shell("true", shared=True), "'shell' cannot have shared=True"),
        ({}, lambda: approval(shared=True), "'shared'"),
        ({}, lambda: task(waits, shared=True, isolated=True), "both shared=True and isolated"),
        ({}, lambda: shares(), "'works' cannot have shared=True"),
        ({"shared": True}, lambda: task(works)(), "give it shared=False"),
        ({"shared": True}, lambda: shell("true"), "give it shared=False"),
        ({"isolated": True}, lambda: task(waits, shared=True)(), "both shared=True and isolated"),
    ],
)
def test_what_cannot_share_a_worker_is_refused(defaults, body, refusal):
    with pytest.raises(DefinitionError, match=refusal):
        build(workflow(body, name="flow", defaults=defaults))


def test_a_default_reaches_async_functions_under_any_wrapper_and_no_wait():
    @workflow(defaults={"shared": True})
    def flow():
        task(functools.wraps(waits)(lambda: waits()), name="wrapped")()
        task(functools.partial(waits, 1), name="partial")()
        sensor(waits)()
        task(works, shared=False)()
        approval()

    shared = [node.id for node in build(flow).root.all_nodes() if node.policy.shared]
    assert sorted(shared) == ["partial", "waits", "wrapped"]


def test_shared_tasks_run_in_a_users_tests():
    run = testing.run(workflow(lambda: task(waits, shared=True).map([5, 6]), name="flow"))
    assert run.tasks["waits"].result == [[5, "waits[0]"], [6, "waits[1]"]]
