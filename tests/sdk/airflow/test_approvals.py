"""Airflow's human-in-the-loop operators, which ask through approvals."""

from datetime import timedelta
from importlib.resources import files

import pytest

from headrace import UsageError, testing
from tests.sdk.airflow.dags import dag_file, instances

HITL = "from airflow.providers.standard.operators.hitl import *"


@pytest.fixture
def ask(run):
    def ask(operator, options, answer=None, rest=""):
        body = f"{HITL}\nask = {operator}(task_id='ask', subject='On {{{{ ds }}}}?', {options})\n"
        return run(
            body + rest,
            approve={} if answer is None else {"ask": answer},
            params={"who": "x"},
            at="2026-03-01",
        )

    return ask


def test_the_result_is_airflows_and_has_the_forms_defaults(ask):
    form = "params={'rows': Param(5, type='integer'), 'who': Param(type='string')}"
    answer = {"choice": ["c", "a"], "params": {"who": "me"}}
    show = "task(lambda x: [x['responded_at'].year > 2025, x['chosen_options'], x['params_input'], "
    show += "x['responded_by_user']], task_id='show')(ask.output)"
    options = "options=[*'abc'], multiple=True, assigned_users={'id': '7', 'name': 'ada'}"
    run = ask("HITLOperator", f"{options}, {form}", answer, show)
    user = {"id": "7", "name": "ada"}
    assert run.tasks["show"].result == [True, ["a", "c"], {"rows": 5, "who": "me"}, user]
    assert run.tasks["ask"].attempts == 1


@pytest.mark.parametrize(
    ("operator", "options", "answer", "states"),
    [
        ("ApprovalOperator", "", True, "success success success"),
        ("ApprovalOperator", "", False, "success skipped skipped"),
        (
            "ApprovalOperator",
            "params={'who': Param(type='string')}",
            False,
            "success skipped skipped",
        ),
        (
            "ApprovalOperator",
            "fail_on_reject=True",
            False,
            "failed upstream_failed upstream_failed",
        ),
        ("HITLBranchOperator", "options=['a', 'b']", {"choice": "b"}, "success skipped success"),
        ("HITLEntryOperator", "params={'n': 1}", True, "success success success"),
        ("HITLEntryOperator", "retries=2", False, "failed upstream_failed upstream_failed"),
    ],
)
def test_an_answer_decides_what_follows(ask, operator, options, answer, states):
    run = ask(operator, options, answer, "ask >> [EmptyOperator(task_id=it) for it in 'ab']")
    assert " ".join(run.tasks[name].state for name in ("ask", "a", "b")) == states
    assert run.tasks["ask"].attempts == 1


def test_when_nobody_answers_its_defaults_count_or_else_it_fails_and_is_retried(ask):
    options = "options=['a', 'b'], params={'n': 1}, response_timeout=timedelta(hours=2)"
    run = ask("HITLOperator", f"{options}, defaults='b'")
    result = run.tasks["ask"].result
    assert (result["chosen_options"], result["params_input"]) == (["b"], {"n": 1})
    assert (result["responded_by_user"], round(run.elapsed / timedelta(hours=1))) == (None, 2)

    task = ask("HITLOperator", f"{options}, retries=1").tasks["ask"]
    assert (task.state, task.attempts, "HITLTimeoutError" in task.error) == ("failed", 2, True)


def test_each_instance_of_a_mapped_operator_asks_for_itself(run):
    body = f"{HITL}\nHITLOperator.partial(task_id='ask', options=[*'ab']).expand(subject=[*'xy'])"
    done = run(body, approve={"ask": {"choice": "a"}, "ask[1]": {"choice": "b"}})
    assert [each["chosen_options"] for each in done.tasks["ask"].result] == [["a"], ["b"]]


def test_a_test_whose_answer_fails_the_schema_is_told(ask):
    with pytest.raises(UsageError, match="'n' is wrong: 0 is less than the minimum of 1"):
        ask("HITLEntryOperator", "params={'n': Param(1, minimum=1)}", {"params": {"n": 0}})


def test_an_answer_that_fails_the_schema_is_asked_for_again_with_what_was_typed(site):
    source = f"""
        {HITL}
        from airflow.sdk import BaseNotifier
        class Tell(BaseNotifier):
            def notify(self, context):
                print("told them")
        with DAG("d"):
            form = {{"n": Param(1, type="integer", maximum=9), "why": ""}}
            subject = "On {{{{ ds }}}}?"
            HITLEntryOperator(task_id="ask", subject=subject, params=form, notifiers=Tell())
    """
    site.write("dags.py", dag_file(source))
    site.up()
    statuses, client = site.client.watch("d", tasks=True), site.client
    asked = (each for each in statuses if each.reason == "for approval: On 2026-03-01?")
    run = client.start("d", at="2026-03-01")
    next(asked)
    site.cli("approve", run, "-p", "n=10", "-p", "why=late")
    next(asked)
    (again,) = client.approvals(run)
    assert "10 is greater than the maximum of 9" in again.approval.refusal
    client.approve(run, params={"n": 9})
    done = client.wait(run)
    assert (instances(done.tasks), done.tasks["ask"].attempts) == ({"ask": "success"}, 1)
    assert done.tasks["ask"].result["params_input"] == {"n": 9, "why": "late"}
    assert sum("told them" in line.text for line in client.logs(run)) == 1


def test_airflows_own_example(tmp_path):
    example = files("airflow.providers.standard") / "example_dags/example_hitl_operator.py"
    (tmp_path / "dags.py").write_text(example.read_text())
    dag = testing.load_dags(tmp_path)["example_hitl_operator"]
    answers = {
        "wait_for_input": {"params": {"information": "none"}},
        "wait_for_option": {"choice": "option 1"},
        "wait_for_multiple_options": {"choice": ["option 4", "option 5"]},
        "valid_input_and_options": True,
        "choose_a_branch_to_run": {"choice": "task_2"},
    }
    run = testing.run(dag, approve=answers)
    assert (run.state, run.tasks["task_1"].state) == ("success", "skipped")
    assert run.tasks["wait_for_default_option"].result["chosen_options"] == ["option 7"]
