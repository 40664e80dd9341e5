"""Which tasks of a DAG run, and how its run ends."""

import json

import pytest

from headrace import testing
from tests.sdk.airflow.dags import instances
from tests.support.paths import CASES

RECORDED = CASES / "graphs.jsonl"
STEPS = """
    def ok(name, rule="all_success"): return task(lambda: 1, task_id=name, trigger_rule=rule)()
    def bad(name): return task(lambda: 1 / 0, task_id=name)()
    def skip(): raise AirflowSkipException
"""


def as_dag(case):
    lines = [f"with DAG({case['name']!r}):"]
    for each in case["tasks"]:
        name, does = each["name"], each["does"]
        options = f"task_id={name!r}, trigger_rule={each['rule']!r}"
        if isinstance(does, dict):
            made = f"task.branch(lambda: {does['branch']!r}, {options})"
        else:
            made = f"task({does}, {options})"
        lines.append(f"    {name} = {made}(); {name} << [{', '.join(each['after'])}]")
    return "\n".join(lines)


def test_the_recorded_graphs_end_as_in_airflow(tmp_path):
    if not RECORDED.exists():
        pytest.skip(f"the recorded graphs are not at {RECORDED}")
    cases = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    for case in cases:
        (tmp_path / f"{case['name']}.py").write_text(
            "from airflow.sdk import DAG, task\n"
            "from airflow.sdk.exceptions import AirflowSkipException\n"
            "def succeed(): pass\ndef fail(): 1 / 0\ndef skip(): raise AirflowSkipException\n"
            + as_dag(case)
        )

    runs = {name: testing.run(dag) for name, dag in testing.load_dags(tmp_path).items()}

    assert {name: (run.state, instances(run.tasks)) for name, run in runs.items()} == {
        case["name"]: (case["run_state"], case["states"]) for case in cases
    }


def test_only_the_leaves_decide_the_run(run):
    ended = run(STEPS + "    bad('a') >> ok('b', 'all_done')")
    assert (ended.state, instances(ended.tasks)) == ("success", {"a": "failed", "b": "success"})


def test_a_task_s_id_may_be_a_member_of_an_enum(run):
    ended = run(
        STEPS + "    from airflow.sdk import TriggerRule; ok(TriggerRule.ALWAYS) >> ok('b')"
    )
    assert instances(ended.tasks) == {"always": "success", "b": "success"}


def test_a_branch_skips_its_other_children_but_not_a_join_after_its_choice(run):
    ended = run(
        STEPS
        + """
    pick, a, join = task.branch(lambda: "a", task_id="pick")(), ok("a"), ok("join", "none_failed")
    pick >> [a, ok("b", "all_done"), join]
    a >> join
    """
    )
    assert instances(ended.tasks) == {
        **dict.fromkeys(("pick", "a", "join"), "success"),
        "b": "skipped",
    }


@pytest.mark.parametrize(("deep", "far"), [(True, "skipped"), (False, "success")])
def test_a_short_circuit_reaches_past_rules_and_spares_teardowns(run, deep, far):
    ended = run(
        STEPS
        + f"""
    stop = task.short_circuit(lambda: 0, task_id="stop", ignore_downstream_trigger_rules={deep})
    stop() >> ok("a") >> ok("b") >> ok("far", "all_done") >> ok("tidy").as_teardown()
    """
    )
    assert instances(ended.tasks) == {
        "stop": "success",
        "a": "skipped",
        "b": "skipped",
        "far": far,
        "tidy": "success",
    }


def test_setups_and_teardowns(run):
    ended = run(
        STEPS
        + """
    (up := ok("up")) >> bad("work") >> ok("down").as_teardown(setups=up)
    (broken := bad("broken")) >> ok("a") >> ok("anyway", "all_done") >> (last := ok("last"))
    last.as_teardown(setups=broken)
    """
    )
    assert instances(ended.tasks) == {
        "up": "success",
        "work": "failed",
        "down": "success",
        "broken": "failed",
        **dict.fromkeys(("a", "anyway", "last"), "upstream_failed"),
    }
    assert ended.state == "failed"


@pytest.mark.parametrize(("counts", "state"), [(False, "success"), (True, "failed")])
def test_a_teardown_fails_the_run_only_if_it_asks_to(run, counts, state):
    body = f"    ok('a') >> bad('z').as_teardown(on_failure_fail_dagrun={counts})"
    assert run(STEPS + body).state == state


def test_every_way_to_expand(run):
    ended = run("""
        same = lambda name: task(lambda x: x, task_id=name)
        letters, numbers = same("letters")(("a", "b", "c")), same("numbers")([1, 2])
        same("dict").expand(x=same("prices")({"tea": 3}))
        same("zip").expand(x=letters.zip(numbers).map(list))
        same("fill").expand(x=letters.zip(numbers, fillvalue=0).map(list))
        same("concat").expand(x=letters.concat(numbers))
        same("kwargs").expand_kwargs(same("sets")([{"x": 1}, {"x": [1, 2]}]))
        task(lambda a, b: f"{a}{b}", task_id="product").expand(a=letters, b=[1, 2])
        odd = task(lambda x: x if x % 2 else None, task_id="odd").expand(x=[1, 2, 3])
        same("again").expand(x=odd)
        task(lambda xs: [len(xs), xs[-1], *xs], task_id="gather")(odd)
        same("none").expand(x=same("nothing")([]))
    """)
    results = {name: task.result for name, task in ended.tasks.items()}
    assert results["zip"] == [["a", 1], ["b", 2]]
    assert results["fill"] == [["a", 1], ["b", 2], ["c", 0]]
    assert results["concat"] == ["a", "b", "c", 1, 2]
    assert results["kwargs"] == [1, [1, 2]]
    assert results["product"] == ["a1", "a2", "b1", "b2", "c1", "c2"]
    assert (results["again"], results["gather"]) == ([1, 3], [2, 3, 1, 3])
    assert len(results["dict"]) == 1
    assert (ended.tasks["none"].state, ended.state) == ("skipped", "success")


def test_each_mapped_instance_counts_as_a_parent(run):
    ended = run(
        STEPS
        + """
    some_skip = task(lambda x: x or skip(), task_id="some_skip").expand(x=[0, 1])
    some_skip >> [ok("all"), ok("no_failure", "none_failed")]
    some_fail = task(lambda x: 1 / x, task_id="some_fail").expand(x=[0, 1])
    some_fail >> ok("one", "one_success")
    task(lambda xs: list(xs), task_id="rest", trigger_rule="all_done")(some_fail)
    task(lambda x: x, task_id="over", trigger_rule="all_done").expand(x=bad("source"))
    """
    )
    states = instances(ended.tasks)
    assert [states[name] for name in ("all", "no_failure", "one", "over")] == [
        *("skipped", "success", "success", "upstream_failed")
    ]
    assert ended.tasks["rest"].result == [1.0]


def test_a_mapped_group_s_tasks_have_their_own_edges_in_and_out(run):
    ended = run(
        STEPS
        + """
    outside = bad("outside")

    @task_group
    def each(x):
        first = task(lambda x: 6 // x, task_id="first")(x)
        second = task(lambda x: x + 1, task_id="second")(first)
        outside >> ok("blocked") >> ok("tidy", "all_done")
        return first, second

    each.expand(x=task(lambda: [1, 0, 3], task_id="list")())
    first, second = (dag.task_dict[f"each.{name}"].output for name in ("first", "second"))
    task(lambda xs: list(xs), task_id="firsts", trigger_rule="all_done")(first)
    task(lambda xs: [-x for x in xs], task_id="next", trigger_rule="one_success")(second)
    dag.task_dict["each.tidy"] >> ok("after_tidy")
    """
    )
    states = instances(ended.tasks)
    assert [states[f"each.second[{n}]"] for n in range(3)] == [
        *("success", "upstream_failed", "success")
    ]
    assert (states["each.blocked[0]"], states["each.tidy[0]"]) == ("upstream_failed", "success")
    assert (ended.tasks["firsts"].result, ended.tasks["next"].result) == ([6, 2], [-7, -3])
    assert (states["after_tidy"], ended.state) == ("success", "success")


def test_a_branch_in_a_mapped_group_chooses_for_its_own_item(run):
    ended = run(
        STEPS
        + """
    @task_group
    def g(x):
        task.branch(lambda x: f"g.{x}", task_id="pick")(x) >> [ok("a"), ok("b")]

    g.expand(x=["a", "b"])
    """
    )
    states = instances(ended.tasks)
    assert [states[name] for name in ("g.a[0]", "g.b[0]", "g.a[1]", "g.b[1]")] == [
        *("success", "skipped", "skipped", "success")
    ]
