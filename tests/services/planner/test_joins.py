"""Which tasks run, given how others ended."""

import itertools

import pytest

from headrace import branch, condition, empty, failed, group, skipped, succeeded, task, workflow
from tests.support.planning import SKIP, Planning, failure, recorded, success


@task
def step(*inputs): ...


@branch
def choose(): ...


def named(name, *inputs, **options):
    return step.options(name=name, **options)(*inputs)


def verdicts(rule, upstream):
    """What becomes of a task after parents that end so, for each order in which they can."""

    @workflow
    def flow():
        parents = [named(f"p{n}") for n in range(len(upstream))]
        for n, state in enumerate(upstream):
            if state == "upstream_failed":
                named(f"before{n}") >> parents[n]
        parents >> named("join", run_if=rule)

    found = set()
    for order in itertools.permutations(range(len(upstream))):
        world = Planning(flow).start()
        for n in order:
            result = {"success": success(), "skipped": SKIP}.get(upstream[n], failure())
            world.end(f"before{n}" if upstream[n] == "upstream_failed" else f"p{n}", result)
        found.add(world.states()["join"].replace("queued", "runs"))
    return found


def test_every_recorded_trigger_rule_comes_out_as_in_airflow_in_every_order():
    for case in recorded("trigger-rules.jsonl"):
        assert verdicts(case["rule"], case["upstream"]) == {case["result"]}, case


def states_after(tasks):
    @workflow
    def flow():
        added = {}
        for name, each in tasks.items():
            kind = choose if isinstance(each["does"], dict) else step
            added[name] = kind.options(name=name, run_if=each["rule"])()
            [added[parent] for parent in each["after"]] >> added[name]

    def behave(ready):
        does = tasks[ready.task]["does"]
        if isinstance(does, dict):
            return success(chosen=tuple(does["branch"]))
        return {"succeed": success(), "fail": failure(), "skip": SKIP}[does]

    world = Planning(flow).start()
    world.finish(behave)
    return world.states()


def test_every_recorded_graph_comes_out_as_in_airflow():
    for case in recorded("graphs.jsonl"):
        tasks = {each["name"]: each for each in case["tasks"]}
        assert states_after(tasks) == case["states"], case["name"]


@pytest.mark.parametrize(
    ("rule", "upstream", "expected"),
    [
        ("all_success", ["skipped", "failed"], "upstream_failed"),
        ("all_success", ["skipped", "success"], "skipped"),
        ("all_failed", ["failed", "upstream_failed"], "runs"),
        ("all_skipped", ["skipped", "failed"], "skipped"),
        ("all_done", ["skipped", "failed"], "runs"),
        ("all_done_min_one_success", ["success", "skipped"], "skipped"),
        ("all_done_min_one_success", ["failed", "failed"], "upstream_failed"),
        ("one_success", ["skipped", "failed"], "upstream_failed"),
        ("one_failed", ["success", "upstream_failed"], "runs"),
        ("one_done", ["skipped", "upstream_failed"], "skipped"),
        ("none_failed", ["skipped", "skipped"], "runs"),
        ("none_failed_min_one_success", ["skipped", "skipped"], "skipped"),
        ("none_skipped", ["failed", "success"], "runs"),
        ("always", ["failed"], "runs"),
    ],
)
def test_a_rule_gives_one_verdict_in_every_order(rule, upstream, expected):
    assert verdicts(rule, upstream) == {expected}


def test_a_verdict_comes_early_only_when_nothing_can_change_it():
    @workflow
    def flow():
        a, b = named("a"), named("b")
        for rule in ("one_success", "all_done", "all_success"):
            [a, b] >> named(rule, run_if=rule)
        b >> named("takes_b", b, run_if="always")

    world = Planning(flow).start()
    world.end("a")
    assert world.running() == ["b", "one_success"]

    world = Planning(flow).start()
    world.end("a", SKIP)
    assert "all_success" not in world.states()  # b may yet fail, which would not be a skip


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ({"a": success(), "b": failure()}, "queued"),
        ({"a": success(), "c": SKIP}, "queued"),
        ({"a": success(), "b": success(), "c": success()}, "skipped"),
        ({"a": failure()}, "upstream_failed"),
        ({"a": success(), "b": success()}, None),
    ],
)
def test_a_nested_formula(ends, expected):
    @workflow
    def flow():
        a, b, c = named("a"), named("b"), named("c")
        named("join", run_if=succeeded(a) & (failed(b) | skipped(c)))

    world = Planning(flow).start()
    for name, result in ends.items():
        world.end(name, result)
    assert world.states().get("join") == expected


def test_a_formula_also_waits_for_parents_that_it_does_not_name():
    @workflow
    def flow():
        a = named("a")
        named("b") >> named("join", run_if=~failed(a))

    world = Planning(flow).start()
    world.end("a")
    assert world.running() == ["b"]
    world.end("b")
    assert world.running() == ["join"]


@workflow
def three_arms():
    a, b, c = named("a"), named("b"), named("c", run_if="always")
    join = named("join", run_if="none_failed_min_one_success")
    choose() >> [a, b, c, join]
    a >> named("deeper") >> join


@pytest.mark.parametrize(
    ("chosen", "ran"),
    [
        (("a",), {"a", "deeper", "join"}),
        (("b", "c"), {"b", "c"}),
        (("join",), {"join"}),
        ((), set()),
    ],
)
def test_a_branch_skips_its_other_children_unless_they_follow_a_chosen_one(chosen, ran):
    world = Planning(three_arms).start()
    assert world.running() == ["choose"]  # even `always` waits for a branch
    world.end("choose", success(chosen=chosen))
    world.finish()
    assert {name for name, state in world.states().items() if state == "success"} == {
        "choose",
        *ran,
    }
    assert world.state() == "success"


def test_a_branch_that_failed_skips_nothing():
    world = Planning(three_arms).start()
    world.end("choose", failure())
    assert world.running() == ["c"]
    assert world.states()["a"] == "upstream_failed"


def test_a_branch_can_choose_a_group_and_a_condition_a_side():
    @group
    def pair():
        named("x")
        named("y")

    @workflow
    def flow():
        choose() >> [pair(), named("other")]
        test = condition(1, "<", 2)
        test.true >> named("yes")
        test.false >> named("no")
        test >> empty("either")

    world = Planning(flow).start()
    world.end("choose", success(chosen=("pair",)))
    world.end("condition", success(chosen=("false",)))
    assert world.running() == ["either", "no", "pair.x", "pair.y"]


@pytest.mark.parametrize(("allowed", "expected"), [(False, "failed"), (True, "success")])
def test_a_clean_up_hides_no_failure_but_allow_failure_does(allowed, expected):
    @workflow
    def flow():
        named("work", allow_failure=allowed) >> named("clean_up", run_if="all_done")

    world = Planning(flow).start()
    world.end("work", failure())
    world.end("clean_up")
    assert world.state() == expected
