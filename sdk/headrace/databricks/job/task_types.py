"""What each type of task does, as the body of a node."""

import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from typing import Any

import msgspec

from headrace.databricks.job.context import JobContext
from headrace.databricks.job.dynamic_values import References, without_inner_spaces
from headrace.databricks.job.environments import Environment
from headrace.databricks.job.libraries import Libraries
from headrace.databricks.job.paths import in_repository
from headrace.databricks.kind import COMPARISONS, compare
from headrace.databricks.parsing.fields import Field
from headrace.execution.kind_registry import SHIPS
from headrace.kinds.dbt.project import files_of
from headrace_model.bindings import Binding, Dict, List, Literal, Output, Param, Text
from headrace_model.errors import UsageError
from headrace_model.spec import Body, ChildRun, Task

COMMIT = "git_source:commit"  # the hidden task that finds which commit a run uses
PLACEHOLDER = Task("empty")  # stands in for a task with an error, so the graph stays whole

_RUNS_PYTHON = ("notebook_task", "spark_python_task", "python_wheel_task")
_DBT_PROFILE = "The dbt profile says where models go, so these are unused: {}."


class TaskTranslator:
    def __init__(
        self, task: Field, context: JobContext, references: References, environment: Environment
    ) -> None:
        self._task = task
        self._context = context
        self._paths = context.paths
        self._references = references
        self._repository = references.symbols.repository
        self._dependencies = environment.dependencies
        settings = {"env": environment.variables, "spark_conf": environment.spark_conf}
        self._config: dict[str, Any] = {key: each for key, each in settings.items() if each}
        self._inputs: dict[str, Binding] = {}
        self._job_parameters = references.symbols.parameters

    def read(self, type: str) -> Body:
        readers: dict[str, Callable[[Field], Body]] = {
            "notebook_task": self._notebook,
            "spark_python_task": self._script,
            "python_wheel_task": self._wheel,
            "spark_jar_task": self._jar,
            "sql_task": self._sql,
            "dbt_task": self._dbt,
            "condition_task": self._condition,
            "run_job_task": self._run_job,
            "pipeline_task": self._pipeline,
        }
        self._libraries = Libraries(self._paths, runs_python=type in _RUNS_PYTHON)
        self._libraries.read(self._task["libraries"], self._dependencies)
        if type in _RUNS_PYTHON and (loops := self._references.symbols.loops):
            self._config["for_each"] = sorted(set(loops.values()))
        if type in (*_RUNS_PYTHON, "spark_jar_task"):
            self._config |= self._paths.task_config()
        if type in readers:
            return readers[type](self._task[type])
        self._task[type].error(f"This {type} needs a workspace, so it cannot run here.")
        return PLACEHOLDER

    def _notebook(self, given: Field) -> Body:
        self._references.runs_code = True
        self._locate(given["notebook_path"], given["source"], self._local_notebook)
        if given["warehouse_id"]:
            self._config["connection"] = self._context.connection(given["warehouse_id"])
        return self._body("notebook", params=Dict(self._named_parameters(given["base_parameters"])))

    def _local_notebook(self, path: Field) -> str:
        name, self._config["runs"] = self._paths.notebook(path)
        return name

    def _script(self, given: Field) -> Body:
        self._locate(given["python_file"], given["source"], partial(self._paths.file, is_code=True))
        return self._body("script", args=self._arguments(given["parameters"]))

    def _wheel(self, given: Field) -> Body:
        package, named = given["package_name"].required(), given["named_parameters"]
        self._config |= {"package": package, "entry_point": given["entry_point"].required()}
        is_provided = self._context.has_requirements or any(
            key in self._libraries.config for key in ("wheels", "requirements")
        )
        if package and not is_provided and not _is_installed(package):
            given["package_name"].error(
                f"The package {package!r} is not there. Name its wheel in `libraries`, "
                "or list it in the `requirements` setting."
            )
        if named.names and given["parameters"].arguments():
            named.error("Give named_parameters or parameters, not both.")
        args = self._arguments(given["parameters"])
        pushed = self._pushed_down() if named.names else {}
        return self._body("wheel", args=args, params=Dict(self._named_parameters(named) | pushed))

    def _jar(self, given: Field) -> Body:
        if given["jar_uri"]:
            self._libraries.add_files("jars", given["jar_uri"])
        if "jars" not in self._libraries.config:
            given.error("Name the JAR in `libraries`, as in `- jar: target/app.jar`.")
        given.ignore("jar_uri")
        self._config |= {"main_class": given["main_class_name"].required(), "spark": True}
        return self._body("jar", args=self._arguments(given["parameters"]))

    def _sql(self, given: Field) -> Body:
        stored = [key for key in ("query", "alert", "dashboard") if given[key]]
        for key in stored:
            given[key].error(f"A saved {key} exists only in a workspace. Use `file` instead.")
        if not stored:
            self._locate(given["file"]["path"], given["file"]["source"], self._paths.file)
        connection = self._context.connection(given["warehouse_id"])
        self._config |= {"step": "sql", "connection": connection}
        params = self._named_parameters(given["parameters"]) | self._pushed_down()
        return self._body("databricks", params=Dict(params))

    def _dbt(self, given: Field) -> Body:
        project, profiles = given["project_directory"], given["profiles_directory"]
        in_git = self._uses_git(given["source"])
        locate = (lambda folder: in_repository(folder.text())) if in_git else self._paths.folder
        with project.reporting():
            path = locate(project)
            own = locate(profiles) if profiles.text() else None
            self._config |= {"path": path, "profiles": own}
            if not in_git:
                self._config[SHIPS] = files_of(self._paths.root, path, own)
        for key in ("warehouse_id", "catalog", "schema"):
            given.ignore(key)
            if given.has(key):
                given.warn(_DBT_PROFILE, key)
        for key in ("catalog", "schema"):
            # Databricks too ignores them without a warehouse.
            if given["warehouse_id"] and given[key]:
                given[key].error(
                    f"The models would go where the dbt profile says. Put this {key} in the dbt "
                    "profile, in a target that --target chooses, and remove it here."
                )
        if not (commands := given["commands"].items()):
            given.error("commands is missing.")
        self._config["step"] = "dbt"
        return self._body("databricks", commands=List(tuple(map(self._dbt_command, commands))))

    def _dbt_command(self, command: Field) -> Binding:
        """Split before its references are filled in, so that no value can add an argument."""
        with command.reporting():
            try:
                words = shlex.split(without_inner_spaces(command.required()))
            except ValueError as error:
                raise UsageError(f"The command cannot be split into words: {error}.") from None
            if command and words[:1] != ["dbt"]:
                raise UsageError("Each command must start with dbt.")
            fill = self._references.compile
            return List(tuple(Dict({"written": Literal(w), "filled": fill(w)}) for w in words[1:]))
        return List(())

    def _condition(self, given: Field) -> Body:
        op = given["op"].choice(COMPARISONS)
        for key in ("left", "right"):
            if not given.has(key):  # empty text is fine
                given[key].required()
        left, right = self._text(given["left"]), self._text(given["right"])
        for side, binding in ((given["left"], left), (given["right"], right)):
            if side and isinstance(binding, Literal):
                with side.reporting():
                    compare(binding.value, op, "0")
        return Task("databricks", {"step": "compare", "op": op}, {"left": left, "right": right})

    def _run_job(self, given: Field) -> Body:
        child = self._context.workflow_of_job(given["job_id"])
        params = self._named_parameters(given["job_parameters"], keeps_all=True)
        return self._child(given, child, params)

    def _pipeline(self, given: Field) -> Body:
        child = self._context.workflow_of_pipeline(given["pipeline_id"])
        params = self._named_parameters(given["parameters"], keeps_all=True)
        if given["full_refresh"].flag():
            params["full_refresh"] = Literal("true")
        return self._child(given, child, params)

    def _child(self, given: Field, child: str, params: dict[str, Binding]) -> Body:
        declared = self._context.parameters.get(child)
        if child and declared is None and self._job_parameters:
            message = "Only job_parameters are passed to workflows of other projects: {}."
            given.warn(message, child)
        declared = declared or {}
        takes_any = child in self._context.jobs
        for name, value in self._pushed_down().items():
            if takes_any or name in declared or name in params:
                params[name] = value
        for name, value in params.items():
            if declared.get(name, "str") not in ("str", "any", "date", "datetime"):
                params[name] = _as_json(value)
        return ChildRun(child, params, fails_if_skipped=True) if child else PLACEHOLDER

    def _body(self, kind: str, **inputs: Binding) -> Task:
        config = self._config | self._libraries.config | {"is_of_a_job": True}
        return Task(kind, config, self._inputs | inputs)

    def _uses_git(self, source: Field) -> bool:
        default = "WORKSPACE" if self._repository is None else "GIT"
        if source.choice(("WORKSPACE", "GIT"), default) != "GIT":
            return False
        if self._repository is None:
            source.error("source is GIT, but the job has no git_source.")
        else:
            self._config["repository"], self._inputs["commit"] = self._repository, Output(COMMIT)
        return True

    def _locate(self, path: Field, source: Field, find_local: Callable[[Field], str]) -> None:
        in_git = self._uses_git(source)
        with path.reporting():
            if written := path.required():
                self._config["path"] = in_repository(written) if in_git else find_local(path)

    def _text(self, given: Field) -> Binding:
        with given.reporting():
            return self._references.compile(given.text())
        return Literal("")

    def _arguments(self, given: Field) -> List:
        self._references.runs_code = True
        return List(tuple(map(self._text, given.arguments())))

    def _named_parameters(self, given: Field, *, keeps_all: bool = False) -> dict[str, Binding]:
        """A job's parameter overrides a task's of the same name."""
        named = {name: self._text(value) for name, value in given.entries().items()}
        overridden = () if keeps_all else self._job_parameters
        return {name: value for name, value in named.items() if name not in overridden}

    def _pushed_down(self) -> dict[str, Binding]:
        return {name: Param(name) for name in self._job_parameters}


def _as_json(text: Binding) -> Binding:
    """For a typed parameter of a Python workflow."""
    match text:
        case Literal(value):
            with suppress(msgspec.DecodeError):
                return Literal(msgspec.json.decode(value))
        case Text(parts):
            return Text(parts, is_json=True)
        case Param():
            return Text((text,), is_json=True)
    return text


def _is_installed(package: str) -> bool:
    top_level = package.partition(".")[0]
    found = any(metadata.distributions(name=package))
    return found or (top_level.isidentifier() and find_spec(top_level) is not None)
