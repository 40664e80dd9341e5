"""What tests that start a real Spark share."""

import shutil

import pytest

from tests.support.servers import skip_for_lack_of


@pytest.fixture
def real_spark(monkeypatch):
    """Its JVMs live for seconds, which the optimising compiler would only lengthen."""
    if not shutil.which("java"):
        skip_for_lack_of("Spark needs Java")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


def starts_spark(test):
    for mark in (pytest.mark.long, pytest.mark.timeout(900), pytest.mark.usefixtures("real_spark")):
        test = mark(test)
    return test
