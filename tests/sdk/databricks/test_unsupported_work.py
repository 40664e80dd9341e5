"""A job does not succeed with its work left out, or written somewhere else."""

import sys
from unittest.mock import Mock, call

import pytest

from tests.sdk.databricks.tasks import script, typed


def test_a_child_run_that_is_skipped_fails_its_task(folder):
    folder.job(script("t"), key="child", max_concurrent_runs=0)
    folder.job(typed("start", "run_job_task", job_id="${resources.jobs.child.id}"))
    ended = folder.run()
    assert (ended.state.value, ended.tasks["start"].state.value) == ("failed", "failed")
    assert "max_concurrent_runs" in ended.tasks["start"].error


@pytest.mark.parametrize("field", ["schema", "catalog"])
def test_dbt_does_not_write_elsewhere_than_its_task_says(folder, field):
    folder.write("shop/dbt_project.yml", "name: shop")
    body = {"project_directory": "shop", "commands": ["dbt run"], field: "staging"}
    folder.job(typed("t", "dbt_task", warehouse_id="w", **body))
    assert f"Put this {field} in the dbt profile" in "".join(folder.errors())


def test_a_remote_session_gets_the_cluster_s_settings(folder, monkeypatch):
    sql = Mock()  # Spark Connect's client is not among the test dependencies
    monkeypatch.setitem(sys.modules, "pyspark.sql", sql)
    monkeypatch.setenv("SPARK_REMOTE", "sc://127.0.0.1")
    setting = "spark.sql.sources.partitionOverwriteMode"
    folder.job(script("t", new_cluster={"spark_conf": {setting: "dynamic"}}))
    assert folder.run().state.value == "success"
    session = sql.SparkSession.builder.getOrCreate()
    assert session.mock_calls == [call.conf.set(setting, "dynamic"), call.stop()]
