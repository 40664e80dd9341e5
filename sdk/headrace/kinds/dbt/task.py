"""Runs dbt as a command, so that its libraries need not agree with ours."""

import json
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headrace.extending import (
    SHIPS,
    Call,
    CommandFailed,
    Completion,
    StrPath,
    Task,
    add_task,
    checks,
    context,
    project_root,
    run_command,
    without_none,
)
from headrace.kinds.dbt.project import PACKAGE_LISTS, PROFILES_FILE, files_of, files_to_run
from headrace.templating.arguments import split_arguments
from headrace.templating.pieces import UNKNOWN, Pieces, Value, as_text, joined
from headrace_model.errors import BadValue, DefinitionError, suggest

_COMMANDS = (
    *("build", "clean", "clone", "compile", "debug", "deps", "docs", "list", "ls", "parse"),
    *("run", "run-operation", "seed", "show", "snapshot", "source", "test"),
)
_QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_USE_COLORS": "false"}
_JINJA = re.compile(r"\{[{%#]")
_TAKE_YAML = ("--vars", "--args")
_PLAIN = re.compile(r"[\w.:/+-]*")
_FAILURES = ("error", "fail", "runtime error")
_NAMED_FAILURES = 5


def dbt(
    command: str | Sequence[str] = "build",
    *,
    project_dir: StrPath = ".",
    profiles_dir: StrPath | None = None,
    target: Any = None,
    vars: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    program: StrPath | None = None,
    **options: Any,
) -> Any:
    """Run one dbt command, or a list of them, on a project that is shipped with the code.

    The result counts dbt's nodes by how they ended, as in `{"success": 3, "pass": 8}`.
    """
    root = project_root("dbt")
    if profiles_dir is not None and (root / profiles_dir).is_relative_to(root):
        profiles_dir = checks.in_project(root, profiles_dir, "profiles_dir")
    config = without_none(
        project_dir=checks.in_project(root, project_dir, "The dbt project"),
        profiles_dir=profiles_dir and os.fspath(profiles_dir),
        program=program and os.fspath(program),
    )
    config[SHIPS] = files_of(root, project_dir, profiles_dir)
    inputs = without_none(commands=command, target=target, vars=vars, env=env)
    return add_task("dbt", inputs, config, **options)


def validate(task: Task, root: Path) -> None:
    checks.require_environment(task)
    checks.require_dicts(task, "vars")
    checks.refuse_secrets_in(task, "commands", "vars", "target")
    if not (commands := list(checks.items_of(task, "commands"))):
        raise DefinitionError("dbt needs a command, such as 'build'.")
    for command in commands:
        arguments = split_arguments(checks.static_pieces_of(command, "command"))
        words = _without_dbt(list(map(joined, arguments)))
        if not words or not (words[0] in (*_COMMANDS, UNKNOWN.text) or words[0].startswith("-")):
            verb = "".join(words[:1])
            raise DefinitionError(f"A dbt task cannot {verb!r}. {suggest(verb, _COMMANDS)}")
        for option in ("project-dir", "profiles-dir", "vars" if "vars" in task.inputs else ""):
            if option and any(word.partition("=")[0] == f"--{option}" for word in words):
                raise DefinitionError(f"Give --{option} only as {option.replace('-', '_')}=...")


def execute(call: Call) -> Completion:
    config, options = call.task.config, []
    if "target" in call.task.inputs:
        options.append(f"--target={call.text('target')}")
    if "vars" in call.task.inputs:
        options.append(f"--vars={_as_data(call.input('vars'))}")
    commands = [[*_arguments(each), *options] for each in call.pieces_of_each("commands")]
    places = config["project_dir"], config.get("profiles_dir")
    return Completion(
        run_dbt(commands, *places, env=call.environment(), program=config.get("program"))
    )


def run_dbt(
    commands: Sequence[Sequence[str]],
    project_dir: str = ".",
    profiles_dir: str | None = None,
    *,
    env: Mapping[str, str] | None = None,
    program: str | None = None,
) -> dict[str, int]:
    """In a running task: run each command in turn, and count dbt's nodes by how they ended.

    The folders are relative to the code. `project.files_of` says what must be shipped.
    """
    task, program = context(), _find(program)
    # dbt writes into its project, and other attempts share the code.
    copy = task.work_dir / "dbt"
    for path in files_to_run(task.code_dir, project_dir):
        _copy(task.code_dir / path, copy / path)
    project = copy / project_dir
    places = [f"--project-dir={project}"]
    if profiles_dir is not None or (task.code_dir / project_dir / PROFILES_FILE).exists():
        places.append(f"--profiles-dir={task.code_dir / (profiles_dir or project_dir)}")
    commands = [_without_dbt(command) for command in commands]
    has_packages = any((project / name).exists() for name in PACKAGE_LISTS)
    if has_packages and not any("deps" in command[:1] for command in commands):
        commands.insert(0, ["deps"])
    report, counts = task.work_dir / "target" / "run_results.json", Counter[str]()
    env = {**_QUIET, **(env or {}), "DBT_TARGET_PATH": str(report.parent)}
    for command in commands:
        print("dbt", shlex.join(command))
        report.unlink(missing_ok=True)
        try:
            run_command([program, *command, *places], task, env, stop_by_interrupt=True)
        except CommandFailed as failure:
            raise CommandFailed(
                f"dbt {command[0]} failed. {_failures(report) or failure}"
            ) from None
        counts.update(each["status"] for each in _results(report))
    return dict(counts)


def _find(program: str | None) -> str:
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)))
    if found := shutil.which(program or "dbt", path=path):
        return os.path.abspath(found)
    raise CommandFailed(
        f"There is no program {program or 'dbt'!r} on this runner. Put your adapter in "
        'headrace.toml, as in requirements = ["dbt-duckdb"], or install it on the runner: '
        "uv tool install dbt-core --with dbt-duckdb"
    )


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


def _without_dbt(words: Sequence[str]) -> Sequence[str]:
    return words[1:] if words and words[0] == "dbt" else words


def _arguments(command: Pieces) -> list[str]:
    words: list[str] = []
    for pieces in split_arguments(command):
        is_yaml = any(each.startswith(_TAKE_YAML) for each in (*words[-1:], joined(pieces)))
        for value in (piece for piece in pieces if isinstance(piece, Value)):
            _as_data(value.data)
            if value is pieces[0] and value.text.startswith("-"):
                raise BadValue(f"dbt would take the value {value.text!r:.60} for an option.")
            if is_yaml and len(pieces) > 1 and not _PLAIN.fullmatch(value.text):
                raise BadValue(
                    f"dbt would read the value {value.text!r:.60} as YAML. Use vars={{...}}, or "
                    "make all of the argument one value, which is a dict."
                )
        words.append(joined(pieces))
    return words


def _as_data(data: Any) -> str:
    if found := _JINJA.search(text := as_text(data)):
        raise BadValue(f"A value holds {found[0]!r}, and dbt would run it as a template.")
    return text


def _results(report: Path) -> list[dict[str, Any]]:
    return json.loads(report.read_bytes())["results"] if report.exists() else []


def _failures(report: Path) -> str:
    failed = [each for each in _results(report) if each["status"] in _FAILURES]
    named = [f"{each['unique_id']}: {each['message']}" for each in failed[:_NAMED_FAILURES]]
    more = [f"And {len(failed) - len(named)} more."] if len(failed) > len(named) else []
    return "\n".join(named + more)
