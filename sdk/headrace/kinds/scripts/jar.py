"""Runs a JAR with `java`, or with `spark-submit`. Its result is the last line that it prints."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from headrace.extending import (
    SHIPS,
    Call,
    Completion,
    StrPath,
    Task,
    add_task,
    checks,
    complete_with_command,
    without_none,
)
from headrace.kinds.scripts import spark
from headrace.kinds.scripts.definition import argument_list, files_named
from headrace.kinds.scripts.local_spark.building import spark_home
from headrace.kinds.scripts.local_spark.settings import LocalSpark
from headrace.kinds.scripts.runtime import arguments_of, job_spark_options, job_variables
from headrace_model.errors import DefinitionError


def jar(
    path: StrPath,
    args: Sequence[Any] = (),
    *,
    main_class: str | None = None,
    java_options: Sequence[str] = (),
    env: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Run a JAR. With `main_class`, `path` may be a pattern for all of the class path."""
    files = files_named("jar", path)
    if len(files) > 1 and not main_class:
        raise DefinitionError(f"{os.fspath(path)!r} matches several JARs. Give main_class.")
    config = {
        "jars": files,
        "main_class": main_class,
        "java_options": argument_list(java_options),
        SHIPS: files,
    }
    inputs = without_none(args=argument_list(args), env=env)
    return add_task("jar", inputs, config, **options)


def validate(task: Task, root: Path) -> None:
    checks.require_environment(task)
    checks.refuse_secrets_in(task, "args")


def execute(call: Call) -> Completion:
    config, context = call.task.config, call.context
    jars = [str(context.code_dir / jar) for jar in config["jars"]]
    main_class = config.get("main_class") or ""
    environment = job_variables(call) | call.environment()
    if config.get("spark") and find_spec("pyspark"):
        environment = {"PYSPARK_PYTHON": sys.executable} | environment
        submit = spark_home() / "bin/spark-submit"
        others = ("--jars", ",".join(jars[1:])) if jars[1:] else ()
        local = {} if spark.is_configured() else LocalSpark(config).settings({})
        options = (*spark.default_options(), *spark.as_options(local), *job_spark_options(call))
        command = [str(submit), *options, "--class", main_class, *others, jars[0]]
    else:
        home = os.environ.get("JAVA_HOME")
        start = ("-cp", os.pathsep.join(jars), main_class) if main_class else ("-jar", jars[0])
        command = [f"{home}/bin/java" if home else "java", *config.get("java_options", ()), *start]
    return complete_with_command([*command, *arguments_of(call)], context, environment)
