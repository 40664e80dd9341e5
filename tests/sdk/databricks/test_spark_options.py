"""Spark keeps to loopback until someone has really configured it."""

import os

import pytest

from headrace.kinds.scripts import spark
from tests.support.file_watching import drop


@pytest.mark.parametrize(
    ("variable", "value", "is_private"),
    [
        ("SPARK_HOME", "plain", True),
        ("SPARK_CONF_DIR", "", True),
        ("SPARK_HOME", "configured", False),
        ("SPARK_CONF_DIR", "configured/conf", False),
    ],
)
def test_what_counts_as_configured(tmp_path, monkeypatch, variable, value, is_private):
    drop(tmp_path, "plain/conf/spark-defaults.conf.template", "configured/conf/spark-defaults.conf")
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if "SPARK" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, value)
    assert ("spark.driver.bindAddress=127.0.0.1" in spark.default_options()) == is_private
