"""Jobs through the real planner and kinds."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

from tests.sdk.databricks.tasks import condition, echo, script, typed
from tests.support.site import states

RULES = [
    "ALL_SUCCESS",
    "AT_LEAST_ONE_SUCCESS",
    "NONE_FAILED",
    "ALL_DONE",
    "AT_LEAST_ONE_FAILED",
    "ALL_FAILED",
]
ENDS = {"success": "R", "skipped": "-", "upstream_failed": "F"}


def said(run, task):
    assert run.tasks[task].error is None
    return json.loads(run.tasks[task].result)


def test_each_rule_after_each_mix_of_endings(folder):
    expected = {
        ("good",): "RRRR--",
        ("bad",): "FFFRRR",
        ("good", "bad"): "FRFRR-",
        ("excluded",): "------",
        ("good", "excluded"): "RRRR--",
        ("bad", "excluded"): "FFFRR-",
        ("good", "test:false"): "-RRR--",
        ("disabled",): "---R--",
        ("good", "disabled"): "-RRR--",
    }
    folder.job(
        script("good"),
        script("bad", file="bad.py"),
        typed("disabled", "for_each_task", inputs="[1]", task=script("a", file="gone.py"))
        | {"disabled": True},
        condition("test", "a", "EQUAL_TO", "a"),
        script("excluded", "test:false"),
        *(
            condition(f"{rule}{n}", "a", "EQUAL_TO", "a", *parents) | {"run_if": rule}
            for n, parents in enumerate(expected)
            for rule in RULES
        ),
    )
    ended = states(folder.run())
    found = {p: "".join(ENDS[ended[f"{r}{n}"]] for r in RULES) for n, p in enumerate(expected)}
    assert found == expected


def test_a_task_can_follow_both_outcomes_of_a_condition(folder):
    both = script("both", "test:true", "test:false", run_if="AT_LEAST_ONE_SUCCESS")
    folder.job(condition("test", "a", "EQUAL_TO", "b"), both)
    assert states(folder.run())["both"] == "success"


def test_the_last_tasks_decide_the_result(folder):
    folder.job(script("bad", file="bad.py"), script("clean_up", "bad", run_if="ALL_DONE"))
    assert folder.run().state == "success"
    folder.job(script("bad", file="bad.py"), script("next", "bad"))
    assert folder.run().state == "failed"


def test_conditions_compare_text_or_numbers(folder):
    folder.write("set.py", "dbutils.jobs.taskValues.set('flag', True)")
    folder.job(
        script("set", file="set.py"),
        condition("text", "12.0", "EQUAL_TO", "12"),
        condition("number", "12.0", "GREATER_THAN_OR_EQUAL", "9"),
        condition("flag", "{{tasks.set.values.flag}}", "EQUAL_TO", "true", "set"),
        condition("neither", "{{tasks.set.values.flag}}", "LESS_THAN", "1", "set"),
    )
    tasks = folder.run().tasks
    assert [tasks[key].result for key in ("text", "number", "flag")] == [False, True, True]
    assert tasks["neither"].error == "LESS_THAN compares numbers, and 'true' is not one."


def test_references(folder):
    folder.write("set.py", "dbutils.jobs.taskValues.set('a b', {'x': ['{{job.id}}', None]})")
    written = {
        "{{ job.id }}/{{job.name}}/{{task.name}}/{{task_key}}": "job/Nightly/show/show",
        "{{job.trigger.time.iso_date}} {{job.trigger.time.iso_weekday}}": "2026-03-01 7",
        "{{job.trigger.time.iso_datetime}}": "2026-03-01T06:00:00Z",
        "{{job.trigger.time.is_weekday}} {{job.trigger.time.timestamp_ms}}": "false 1772344800000",
        "{{job.trigger.type}} {{job.repair_count}} {{task.execution_count}}": "one_time 0 1",
        "{{job.parameters.day}} {{job.parameters.given}}": "day 1 mine",
        "{{tasks.set.values.`a b`}}": '{"x":["{{job.id}}",null]}',
        "{{tasks.bad.result_state}} {{tasks.bad.error_code}}": "failed RunExecutionError",
        "{{tasks.bad.execution_count}} [{{tasks.set.error_code}}]": "3 []",
        "{{ other.thing }} {{}} {% raw": "{{ other.thing }} {{}} {% raw",
    }
    defaults = {"day": "day {{job.trigger.time.day}}", "given": "{{job.run_id}}"}
    folder.job(
        script("set", file="set.py"),
        script("bad", file="bad.py", max_retries=2, min_retry_interval_millis=3_600_000),
        echo("show", written, "set", "bad", run_if="ALL_DONE"),
        echo("late", ["{{job.run_id}}", "{{job.start_time.timestamp_ms}}"], "show"),
        echo("lacking", ["{{tasks.bad.values.x}}"], "show"),
        name="Nightly",
        parameters=[{"name": name, "default": text} for name, text in defaults.items()],
    )
    run = folder.run(at="2026-03-01T06:00:00Z", params={"given": "mine"})
    assert said(run, "show") == list(written.values())
    assert run.elapsed == timedelta(hours=2)
    run_id, started = said(run, "late")
    assert run_id == run.id
    assert datetime.fromtimestamp(int(started) / 1000, UTC) <= datetime.now(UTC)
    assert run.tasks["lacking"].error == "It refers to a value of 'bad', which ended as failed."


def test_references_to_a_table_update(folder):
    folder.write("headrace.toml", '[databricks.tables]\n"main.orders" = "lake"')
    start = "{{job.trigger.table_update."
    args = ["{{job.trigger.type}}", start + "updated_tables}}", start + "`main.orders`.version}}"]
    folder.job(echo("show", args), trigger={"table_update": {"table_names": ["main.orders"]}})
    event = {"kind": "table", "name": str(folder.path / "lake"), "data": {"to_version": 7}}
    assert said(folder.run(events=[event]), "show") == ["table", '["main.orders"]', "7"]


def test_for_each(folder):
    folder.write("double.py", "import sys; dbutils.jobs.taskValues.set('n', 2 * int(sys.argv[1]))")

    def for_each(key, inputs, argument):
        inner = script(f"{key}_item", file="double.py", args=[argument])
        return typed(key, "for_each_task", inputs=inputs, task=inner)

    folder.job(
        for_each("objects", '[{"id": 1}, {"id": 2}]', "{{input.id}}"),
        for_each("given", "{{job.parameters.ids}}", "{{input}}"),
        for_each("none", "[]", "{{input}}"),
        echo(
            "show",
            ["{{tasks.objects_item.values.n}}", "{{tasks.given.values.n}}"],
            "objects",
            "given",
            "none",
        ),
        parameters=[{"name": "ids", "default": "[5]"}],
    )
    assert said(folder.run(), "show") == ["[2,4]", "[10]"]
    assert "'5,6' must be JSON" in folder.run(params={"ids": "5,6"}).tasks["given"].error
    items = folder.run(params={"ids": '["x", 1]'}).tasks["given"].items
    assert [each.state for each in items.values()] == ["failed", "success"]


def test_the_jobs_parameters_are_pushed_down_and_beat_the_tasks(folder):
    folder.write(
        "widgets.py", "import json; dbutils.notebook.exit(json.dumps(dbutils.widgets.getAll()))"
    )
    folder.write("headrace.toml", '[databricks.pipelines]\np = "child"')
    notebook = typed(
        "show", "notebook_task", notebook_path="widgets", base_parameters={"a": "task", "c": "task"}
    )
    declared = [{"name": name, "default": "child"} for name in ("a", "b", "full_refresh")]
    folder.job(notebook, key="child", parameters=declared)
    folder.job(
        typed(
            "job",
            "run_job_task",
            job_id="${resources.jobs.child.id}",
            job_parameters={"b": "of {{job.id}}"},
        ),
        typed("pipeline", "pipeline_task", "job", pipeline_id="p", full_refresh=True),
        parameters=[{"name": "a", "default": "parent"}, {"name": "other", "default": "parent"}],
    )
    first, second = (said(child, "show") for child in folder.run().children)
    own = {"c": "task", "full_refresh": "child"}
    assert first == own | {"a": "parent", "b": "of job", "other": "parent"}
    assert second["full_refresh"] == "true"


def test_sql_binds_its_parameters_and_gives_its_rows(folder):
    folder.write("headrace.toml", '[databricks.warehouses]\nw = "db"')
    folder.write("q.sql", "select :name as name, '<{{ name }}>' as older;\r\n".encode("utf-8-sig"))
    name = "x'; drop table t; --"
    folder.job(
        typed("q", "sql_task", warehouse_id="w", file={"path": "q.sql"}),
        echo("show", ["{{tasks.q.output.first_row.older}}", "{{tasks.q.output.rows}}"], "q"),
        parameters=[{"name": "name", "default": name}],
    )
    older, rows = said(folder.run(secrets={"db": "sqlite:///shop.db"}), "show")
    assert (older, json.loads(rows)) == (f"<{name}>", [{"name": name, "older": f"<{name}>"}])


def test_a_run_keeps_to_one_commit_of_its_git_source(folder, tmp_path):
    repository = tmp_path / "repository"
    git = ["git", "-C", str(repository), "-c", "user.name=a", "-c", "user.email=a@example.com"]
    (repository / "src").mkdir(parents=True)
    (repository / "src/version.py").write_text("dbutils.notebook.exit('first')")
    for arguments in ("init -b main", "add .", "commit -m first", "tag -a v1 -m v1"):
        subprocess.run([*git, *arguments.split()], check=True, capture_output=True)
    first = subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()
    (repository / "src/version.py").write_text("dbutils.notebook.exit('second')")
    folder.write("push.py", f"import subprocess; subprocess.run({[*git, 'commit', '-am', 'more']})")
    push = typed("push", "spark_python_task", python_file="push.py", source="WORKSPACE")
    show = typed("show", "notebook_task", "push", notebook_path="src/version")

    def run(**ref):
        folder.job(push, show, git_source={"git_url": repository.as_uri(), **ref})
        return folder.run()

    assert run(git_branch="main").tasks["show"].result == "first"
    assert run(git_branch="main").tasks["show"].result == "second"
    assert run(git_tag="v1").tasks["show"].result == "first"
    assert run(git_commit=first).tasks["show"].result == "first"
    assert "has no refs/heads/gone" in run(git_branch="gone").reason


def test_no_run_starts_at_a_limit_of_zero_and_variables_reach_the_code(folder):
    folder.write("env.py", "import os; dbutils.notebook.exit(os.environ['REGION'])")
    sets = [{"environment_variables_key": "eu", "spec": {"variables": {"REGION": "eu"}}}]
    task = script("t", file="env.py", environment_variables_key="eu")
    folder.job(task, environment_variables=sets)
    assert folder.run().tasks["t"].result == "eu"
    folder.job(task, environment_variables=sets, max_concurrent_runs=0)
    assert folder.run().state == "skipped"
