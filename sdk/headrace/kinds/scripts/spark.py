"""`spark`, which starts only when it is first used."""

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from headrace.extras import importing
from headrace_model.errors import HeadraceError

# Whoever has set one of these has said where and how Spark runs.
_CONFIGURED_BY = ("PYSPARK_SUBMIT_ARGS", "SPARK_REMOTE", "SPARK_CONF_DIR")
# SPARK_HOME alone only says where Spark is installed, and images often set it.
_CONFIGURED_IN_HOME = ("conf/spark-defaults.conf", "conf/spark-env.sh")
# Left to itself, Spark listens on every address, with no password.
_ON_THIS_MACHINE = (
    *("--conf", "spark.ui.enabled=false"),
    *("--conf", "spark.ui.showConsoleProgress=false"),
    *("--conf", "spark.driver.bindAddress=127.0.0.1"),
    *("--conf", "spark.driver.host=127.0.0.1"),
)
_HOW_TO_GET_DELTA = 'For Delta, install the extra: pip install ".[spark]".'


class SparkError(HeadraceError):
    pass


def default_options() -> tuple[str, ...]:
    """For spark-submit. As on Databricks, Spark's paths do not start from the code's folder."""
    if is_configured():
        return ()
    return (
        *_ON_THIS_MACHINE,
        "--driver-java-options",
        json.dumps(f"-Duser.dir={os.getcwd()}", ensure_ascii=False),
    )


def as_options(settings: Mapping[str, str]) -> list[str]:
    return [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]


def is_configured() -> bool:
    home = os.environ.get("SPARK_HOME")
    in_home = (os.path.join(home, name) for name in _CONFIGURED_IN_HOME) if home else ()
    return any(map(os.environ.get, _CONFIGURED_BY)) or any(map(os.path.exists, in_home))


def configure(jars: list[str], of_job: list[str]) -> None:
    """Through the environment, so that it holds too for a session that the code makes itself."""
    options = [*default_options(), *of_job, *(("--jars", ",".join(jars)) if jars else ())]
    rest = os.environ.get("PYSPARK_SUBMIT_ARGS") or "pyspark-shell"
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"{shlex.join(options)} {rest}"
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)


def session() -> Any:
    with importing("spark"):
        sql = import_module("pyspark.sql")
    return sql.SparkSession.builder.getOrCreate()


@contextmanager
def configuring_remote(settings: Mapping[str, str]) -> Iterator[None]:
    """A remote session ignores spark-submit's options, so it is made before the code asks."""
    if not (settings and os.environ.get("SPARK_REMOTE")):
        yield
        return
    remote = session()
    try:
        for name, value in settings.items():
            remote.conf.set(name, value)
        yield
    finally:
        remote.stop()  # or the worker's next task would get these settings


def in_plain_words(error: BaseException) -> BaseException:
    """py4j's error names only the Java method that was called. Spark's own, and the first cause of
    that, take its place, and Java's stack trace goes to the log. Any other error stays as it is."""
    if type(error).__name__ != "Py4JJavaError":
        return error
    print(error, file=sys.stderr)
    outer = first = vars(error)["java_exception"]
    while first.getCause():
        first = first.getCause()
    message, cause = (each.toString().partition("\n")[0] for each in (outer, first))
    message = message.removeprefix("org.apache.spark.")
    if "Failed to find the data source: delta" in message:
        message += f" {_HOW_TO_GET_DELTA}"
    elif outer is not first and cause not in message:
        message += f" Caused by {cause}"
    return SparkError(message).with_traceback(error.__traceback__)


class LazyProxy:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_make":  # whoever inspects variables starts nothing
            raise AttributeError(name)
        return getattr(self._make(), name)


def is_data_frame(value: object) -> bool:
    return type(value).__module__.startswith("pyspark.") and hasattr(value, "show")
