"""Spark keeps to loopback until someone has really configured it."""

import os

import pytest

from headrace.kinds.scripts import spark
from headrace.kinds.scripts.local_spark.settings import LocalSpark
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


@pytest.mark.parametrize("core", ["2.12-3.5.6", "2.13-4.1.0", "2.13-4.20.0"])
def test_another_version_of_spark_starts_as_it_is(tmp_path, monkeypatch, capsys, core):
    drop(tmp_path, f"spark/jars/spark-core_{core}.jar")
    monkeypatch.setenv("SPARK_HOME", str(tmp_path / "spark"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert LocalSpark({}).settings({"spark.own": "1"}) == {"spark.own": "1"}
    assert f"Spark {core[5:]} gets no Delta" in capsys.readouterr().out
