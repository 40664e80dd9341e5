"""A job runs as all of its file says, or is refused."""

import json
import os
import shlex
from datetime import UTC, datetime

import pytest

from headrace_model.times import tick_after
from tests.sdk.databricks.tasks import script, typed

JOB = {"job_id": 1, "settings": {"name": "a", "tasks": [script("t")]}}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (JOB | {"has_more": True}, "has_more"),
        (JOB | {"next_page_token": "CAE="}, "next_page_token"),
        ({"jobs": [JOB], "has_more": True}, "has_more"),
        ({"jobs": [JOB], "next_page_token": "CAE="}, "next_page_token"),
        ({"jobs": [JOB], "prev_page_token": "CAE="}, "prev_page_token"),
        ({"jobs": [JOB | {"has_more": True}]}, "has_more"),
        ([JOB | {"has_more": True}], "has_more"),
        ({"jobs": [JOB, {"job_id": 2, "settings": {"name": "b"}}]}, "expand_tasks"),
    ],
)
def test_a_part_of_an_answer_is_refused(folder, answer, cause):
    folder.write("jobs.json", json.dumps(answer))
    for path in ("", "jobs.json"):
        (error,) = folder.errors(path)
        assert error.startswith("jobs.json:1: ")
        assert cause in error


def test_an_answer_that_says_it_is_whole_loads(folder):
    whole = {"has_more": False, "next_page_token": "", "prev_page_token": None}
    folder.write("jobs.json", json.dumps({"jobs": [JOB | whole], **whole}))
    assert folder.workflow().name == "a"


def test_a_page_that_holds_no_jobs_is_left_alone(folder):
    folder.job(script("t"))
    folder.write(
        "runs.json", json.dumps({"runs": [JOB["settings"] | {"run_id": 1}], "has_more": True})
    )
    assert folder.workflow().name == "job"


@pytest.mark.parametrize(
    ("zone", "noon_in_utc"),
    [
        *[(zone, "04:00") for zone in ("GMT+8", "GMT+08:00", "UTC+8", "+08:00", "GMT+0800", "CTT")],
        *[(zone, "20:00") for zone in ("GMT-8", "Etc/GMT+8")],
        *[(zone, "06:30") for zone in ("GMT+5:30", "GMT+530", "IST")],
        *[(zone, "12:00") for zone in ("Z", "UT", "GMT+00:00")],
        ("PST", "19:00"),
        ("EST", "17:00"),
    ],
)
def test_a_schedule_takes_java_s_zone_ids(folder, zone, noon_in_utc):
    folder.job(
        script("t"), schedule={"quartz_cron_expression": "0 0 12 * * ?", "timezone_id": zone}
    )
    (clock,) = folder.workflow().trigger.clocks
    assert f"{tick_after(clock, datetime(2026, 7, 1, tzinfo=UTC)):%H:%M}" == noon_in_utc


def on_cluster(folder, code, **cluster):
    folder.write("a.py", f"import os; dbutils.notebook.exit({code})")
    folder.job(
        script("shared", file="a.py", job_cluster_key="main"),
        script("own", file="a.py", new_cluster=cluster),
        script("other", file="a.py", job_cluster_key="plain"),
        job_clusters=[
            {"job_cluster_key": "main", "new_cluster": {"num_workers": 2, **cluster}},
            {"job_cluster_key": "plain", "new_cluster": {"num_workers": 2}},
        ],
    )


def results(run):
    return {name: task.result for name, task in run.tasks.items()}


def test_a_task_gets_its_cluster_s_variables(folder):
    variables = {"STAGE": "prod", "PYSPARK_PYTHON": "/databricks/python3/bin/python3"}
    code = "[os.getenv('STAGE', 'dev'), os.path.exists(os.environ['PYSPARK_PYTHON'])]"
    on_cluster(folder, code, spark_env_vars=variables)
    assert results(folder.run()) == {
        "shared": "['prod', True]",
        "own": "['prod', True]",
        "other": "['dev', True]",
    }
    assert "STAGE" not in os.environ
    assert any("PYSPARK_PYTHON" in each for each in folder.load().warnings)


def test_a_variable_can_name_a_secret_or_a_shipped_file(folder):
    variables = {"KEY": "{{secrets/shop/key}}", "FILE": "${workspace.file_path}/ok.py"}
    folder.write(
        "a.py",
        "from os import *; assert path.exists(getenv('FILE')); 1 / (len(getenv('KEY')) == 9)",
    )
    folder.job(
        script("t", file="a.py", environment_variables_key="e"),
        environment_variables=[
            {"environment_variables_key": "e", "spec": {"variables": variables}}
        ],
    )
    assert folder.run(secrets={"shop_key": "swordfish"}).tasks["t"].error is None
    assert "shop_key" in folder.run().tasks["t"].error.lower()


def test_spark_gets_the_settings_that_are_not_about_machines(folder):
    kept = {"spark.sql.sources.partitionOverwriteMode": "dynamic", "spark.shop.name": "a b"}
    unused = {"spark.master": "local[4]", "spark.ui.enabled": "true", "fs.azure.key": "${var.no}"}
    on_cluster(folder, "os.environ['PYSPARK_SUBMIT_ARGS']", spark_conf=kept | unused)
    found = {name: set(shlex.split(text)) for name, text in results(folder.run()).items()}
    for name in ("shared", "own"):
        assert found[name] - found["other"] == {f"{key}={value}" for key, value in kept.items()}


def test_a_secret_is_kept_off_spark_s_command_line(folder):
    on_cluster(folder, "1", spark_conf={"spark.shop.key": "{{secrets/shop/key}}"})
    assert "spark_env_vars" in folder.errors()[0]


@pytest.mark.parametrize("call", ["sys.exit(0)", "sys.exit()", "%time sys.exit(0)"])
def test_a_job_s_notebook_fails_if_it_calls_sys_exit(folder, call):
    cells = ("# Databricks notebook source\nimport sys", call, "open('done', 'w')")
    folder.write("n.py", "\n# COMMAND ----------\n".join(cells))
    folder.job(typed("t", "notebook_task", notebook_path="n.py"))
    assert "dbutils.notebook.exit" in (folder.run().tasks["t"].error or "")


def test_a_value_that_a_failed_task_had_set_is_not_replaced_by_the_default(folder):
    folder.write("set.py", "dbutils.jobs.taskValues.set('rows', 5); 1 / 0")
    folder.write("get.py", "dbutils.notebook.exit(dbutils.jobs.taskValues.get('set', 'rows', 0))")
    folder.job(script("set", file="set.py"), script("t", "set", file="get.py", run_if="ALL_DONE"))
    assert folder.run().tasks["t"].result == "5"


def test_a_value_of_a_for_each_is_not_replaced_by_the_default(folder):
    folder.write("set.py", "dbutils.jobs.taskValues.set('rows', 5)")
    folder.write("get.py", "dbutils.notebook.exit(dbutils.jobs.taskValues.get('all', 'rows', 0))")
    inner = {"task_key": "one", "spark_python_task": {"python_file": "set.py"}}
    folder.job(
        typed("all", "for_each_task", inputs="[1, 2]", task=inner),
        script("t", "all", file="get.py"),
    )
    assert "{{tasks.all.values.rows}}" in (folder.run().tasks["t"].error or "")
