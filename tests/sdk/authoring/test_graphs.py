"""What a workflow's body builds, and what it is told when it cannot work."""

import pytest

import headrace
from headrace import (
    Asset,
    Cron,
    FileArrival,
    HeadraceError,
    RunFinished,
    branch,
    condition,
    context,
    empty,
    group,
    run_workflow,
    shell,
    succeeded,
    task,
    wait_for_run,
    wait_for_sql,
    workflow,
)
from headrace_model import limits
from headrace_model.graph import Graph
from headrace_model.project_rules import check_together
from headrace_model.validation import validate
from tests.support.planning import build


@task
def a(value=None):
    return value


@task
def b(region, path): ...


@branch
def pick(value=None): ...


@group
def pair(value=None):
    first = a(value)
    return first, a(first)


def spec_of(body, name="flow", **options):
    return build(workflow(body, name=name, **options))


def outline(body):
    return Graph(spec_of(body)).outline()


def test_outside_a_workflow_a_task_is_the_plain_function():
    assert (a(3), a.options(retries=2)(4), a.__name__) == (3, 4, "a")


def test_all_public_names_exist():
    assert all(getattr(headrace, name) for name in headrace.__all__)


def test_results_and_arrows_are_edges_and_a_repeat_is_numbered():
    def body():
        first = a()
        first >> [a({"nested": [first["key"]]}), a()] >> [] >> [empty("x"), empty("y")]
        empty("z") << first

    assert outline(body) == {
        "a": [],
        "a_2": ["a"],
        "a_3": ["a"],
        "x": ["a_2", "a_3"],
        "y": ["a_2", "a_3"],
        "z": ["a"],
    }


def test_edges_attach_to_a_groups_roots_and_leaves_and_groups_nest():
    @group
    def outer():
        pair() >> pair()

    def body():
        empty("start") >> outer() >> empty("end")
        first, _ = pair()
        first >> a(first.value("key"))

    assert outline(body) == {
        "start": [],
        "outer.pair.a": ["start"],
        "outer.pair.a_2": ["outer.pair.a"],
        "outer.pair_2.a": ["outer.pair.a_2"],
        "outer.pair_2.a_2": ["outer.pair_2.a"],
        "end": ["outer.pair_2.a_2"],
        "pair.a": [],
        "pair.a_2": ["pair.a"],
        "a": ["pair.a"],
    }


def test_what_a_map_takes_from_outside_is_an_edge_to_the_map():
    assert outline(lambda: b.map(a(), region=a()))["b"] == ["a", "a_2"]


def test_defaults_yield_to_the_decorator_which_yields_to_one_use():
    own = task(retries=2)(lambda: None)
    spec = spec_of(lambda: [a(), own(), own.options(retries=3)()], defaults={"retries": 1})
    assert [node.policy.retries.count for node in spec.root.nodes] == [1, 2, 3]


def test_a_branch_in_a_group_means_the_groups_own_task_first():
    def body():
        outside = empty("load_all")
        group(lambda: pick() >> [empty("load_all"), outside], name="load")()

    (node,) = (each for each in spec_of(body).root.nodes if each.id == "load.pick")
    assert node.body.config["choices"]["load_all"] == "load.load_all"


def cycle():
    first = a()
    a(first) >> first


def decided_outside(parent, **options):
    group(lambda item: parent >> empty(**options), name="g").map([1])


def leak():
    inside = []
    group(lambda item: inside.append(a(item)), name="g").map([1])
    a(inside[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (cycle, "cycle: a >> a_2 >> a"),
        (lambda: [empty("x"), shell("true", name="x")], "Two tasks are named 'x'"),
        (lambda: decided_outside(condition(1, "<", 2).true), "only decide whether all of that"),
        (lambda: decided_outside(a(), run_if="all_failed"), "only decide whether all of that"),
        (lambda: succeeded(condition(1, "<", 2).true), "cannot take one side"),
        (lambda: run_workflow("w", {"day": "{{ ds }}"}), "cannot be a template"),
        (lambda: a.options(on_failure=lambda context, error: None), "takes the context, or no"),
        (lambda: a(a.map([1]).value("k")), "each of its instances has its own"),
        (lambda: a.map([1]) >> shell("echo {{ tasks.a.values.k }}"), "has its own"),
        (lambda x=1: a() if x else None, "parameter 'x' has no value yet.*@branch"),
        (lambda: a() == 1, "cannot compare it"),
        (lambda: [a(each) for each in a()], r"loop over it. Write some_task.map"),
        (lambda x=1: shell(f"echo {x}"), r"\{\{ params.name \}\}"),
        (lambda: a() + 1, "calculate"),
        (lambda: a().upper(), r"use its .upper"),
        (lambda: a() >> a, r"Call it to add it to the graph: a\(...\)"),
        (lambda: a(a), "the function a itself"),
        (lambda: a(object()), "Argument 1 of a cannot be passed on: it is of type object"),
        (lambda: b(1), "missing a required argument: 'path'"),
        (lambda: a(retries=2), r"Options go in .options"),
        (lambda: a.map("abc"), "needs a list of items"),
        (lambda: a.map(frozenset("ab")), "needs a list of items"),
        (lambda: succeeded(a()) & a(), "join conditions"),
        (lambda: wait_for_sql("select 1", connection="db", max_rows=0), "number from 1 to"),
        (lambda: pick.map([1]), "Put it in a @group"),
        (leak, "cross the border of a map"),
        (lambda: a.options(retrys=1), "no option 'retrys' here. Did you mean 'retries'"),
        (lambda: a.options(trigger_rule="always"), "Did you mean 'run_if'"),
        (lambda: a.options(run_if="all_sucess"), "Did you mean 'all_success'"),
        (lambda: a.options(retries=-1), "'retries' is wrong"),
        (lambda: a.options(timeout="5 minutes"), "not a duration"),
        (lambda: a.options(pool="db"), r"Pool\('db', slots=4\)"),
        (lambda: a.options(name="a[0]"), "cannot be the name"),
        (lambda: succeeded(a()) and succeeded(a()), "with &, | and ~"),
        (lambda: condition(1, "=", 2), "Use one of: ==, !="),
        (lambda: context(), "only available inside a running task"),
        (lambda: [a(), shell("echo {{ tasks.a.result }}")], "not upstream of it"),
        (lambda: a() >> shell("echo {{ tasks.aa.result }}"), "Did you mean 'a'"),
        (lambda: a() >> shell("echo {{ tasks.a }}"), "tasks.NAME.result"),
        (lambda region="": shell("echo {{ params.regoin }}"), "Did you mean 'region'"),
        (lambda: shell("echo {{ dss }}"), "'dss' is undefined. Did you mean 'ds'"),
        (lambda: shell("docker ps --format '{{.ID}}'"), "raw"),
        (lambda: wait_for_run("flow"), "cannot wait for itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_body_says_what_to_write_instead(body, message):
    with pytest.raises(HeadraceError, match=message):
        spec_of(body)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"on": [Asset("a"), Asset("b")]}, r"a & b .* a \| b"),
        (lambda: {"on": Asset("a") and Asset("b")}, "with & and |"),
        (lambda: {"on": "0 6 * * *"}, r"Use Cron\("),
        (lambda: {"on": Cron("61 * * * *")}, "minute"),
        (lambda: {"on": Asset("a")}, "'rows' needs a default, because a trigger"),
        (lambda: {"on": FileArrival("in") | FileArrival("in", settle=9)}, "given twice"),
        (lambda: {"on": RunFinished("other", [])}, "needs a state"),
        (lambda: {"schedule": "@daily"}, "Did you mean 'on'"),
        (lambda: {"overlap": "merge"}, "Choose from: coalesce"),
        (lambda: {"defaults": {"retry": 1}}, "Did you mean 'retr"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_a_workflows_options(options, message):
    with pytest.raises(HeadraceError, match=message):
        spec_of(lambda rows: a(), **options())


def test_too_many_tasks_are_refused_by_name(monkeypatch):
    monkeypatch.setattr(limits, "WORKFLOW_TASKS", 10)
    spec_of(lambda: [a() for _ in range(10)])
    for count in (11, 10**9):
        with pytest.raises(HeadraceError, match="past the limit of 10 tasks"):
            spec_of(lambda: [a() for _ in range(count)])  # noqa: B023


@pytest.mark.parametrize(("rule", "warnings"), [("all_success", 1), ("none_failed", 0)])
def test_an_all_success_join_over_the_arms_of_a_branch_is_warned_of(rule, warnings):
    def body():
        left, right = empty("left"), empty("right")
        pick() >> [left, right]
        [left >> empty("deeper"), right] >> empty("join", run_if=rule) >> empty("after")
        [left, empty("unrelated")] >> empty("one_arm")

    found = validate(spec_of(body))
    assert len(found) == warnings
    assert all("'join' joins different arms of the branch 'pick'" in str(each) for each in found)


def errors_together(*specs):
    return [str(error) for error in check_together(specs)[0]]


def test_workflows_that_start_each_other_must_say_that_it_is_meant():
    def ping_pong(**options):
        return errors_together(
            spec_of(lambda: empty(outlets=["x"]), "ping", on=Asset("y")),
            spec_of(lambda: empty(outlets=["y"]), "pong", on=Asset("x"), **options),
        )

    assert "without end: ping -> [x] -> pong -> [y] -> ping" in ping_pong()[0]
    assert ping_pong(allow_cycle=True) == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda: run_workflow("other", {"row": 1}), "Did you mean 'rows'"),
        (lambda: run_workflow("other", {"rows": "1"}), "must be a whole number"),
        (lambda: run_workflow("other"), "'rows' has no default"),
        (lambda: wait_for_run("other", task="aa"), "Did you mean 'a'"),
        (lambda: run_workflow("flow"), "wait for each other for ever"),
    ],
)
def test_a_use_of_another_workflow_that_can_never_work(body, message):
    def other(rows: int):
        a()

    (error,) = errors_together(spec_of(body), spec_of(other, "other"))
    assert message in error
    fine = spec_of(lambda: run_workflow("other", {"rows": a()}))
    assert errors_together(fine, spec_of(other, "other")) == []


def test_tasks_of_two_workflows_that_wait_for_each_other():
    parent = spec_of(lambda: empty("before") >> run_workflow("child") >> empty("after"))
    waiting_for = {
        task: errors_together(parent, spec_of(lambda: wait_for_run("flow", task), "child"))  # noqa: B023
        for task in ("before", "after")
    }
    assert waiting_for["before"] == []
    assert "These tasks would wait for each other for ever" in waiting_for["after"][0]
