"""Runs a container through the docker or podman command. Its result is its last line."""

import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace.extending import (
    Call,
    CommandFailed,
    Completion,
    Context,
    Task,
    add_task,
    attempt_variables,
    checks,
    complete_with_command,
    run_command,
    unless_finished,
    without_none,
)
from headrace.templating.arguments import split_arguments
from headrace.templating.pieces import UNKNOWN, Pieces, Value, joined
from headrace_model.bindings import List
from headrace_model.errors import BadValue, DefinitionError

_ENGINES = ("docker", "podman")
_SETTINGS = ("entrypoint", "workdir", "user", "network", "cpus", "memory", "pull")
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]*", re.ASCII)
_LABEL = "headrace.task"
_LONGEST_LINE = 60_000  # that an engine reads from an environment file
_REMOVE_SECONDS = 60
# It tries twice, as the SIGTERM that the runner sends to all of a dead worker's processes may end
# the first try.
_UNLESS_TOLD = 'trap "" TERM; read -r done || "$@" || "$@"'


def container(
    image: Any,
    command: Any = None,
    *,
    env: Mapping[str, Any] | None = None,
    volumes: Sequence[Any] | None = None,
    entrypoint: Any = None,
    workdir: Any = None,
    user: Any = None,
    network: Any = None,
    cpus: Any = None,
    memory: Any = None,
    pull: str | None = None,
    flags: Sequence[str] | None = None,
    engine: str | None = None,
    **options: Any,
) -> Any:
    """Run a container with docker or podman. Its result is the last line that it prints."""
    checks.option("pull", pull, checks.optional(checks.one_of(("always", "missing", "never"))))
    inputs = without_none(image=image, command=command, env=env, volumes=volumes, flags=flags)
    inputs |= without_none(pull=pull, entrypoint=entrypoint, workdir=workdir, user=user)
    inputs |= without_none(network=network, cpus=cpus, memory=memory)
    config = without_none(engine=engine and os.fspath(engine))
    return add_task("container", inputs, config, **options)


def validate(task: Task, root: Path) -> None:
    if isinstance((image := checks.static_pieces(task, "image"))[0], str) and len(image) == 1:
        _image(image[0])
    checks.require_environment(task)
    checks.refuse_secrets_in(task, "image", "command", "volumes", "flags", *_SETTINGS)
    if "command" in task.inputs and not isinstance(task.inputs["command"], List):
        split_arguments(checks.static_pieces(task, "command"))
    for volume in checks.items_of(task, "volumes"):
        if (pieces := checks.static_pieces_of(volume, "volumes")) != [UNKNOWN]:
            _volume(pieces)
    for flag in checks.items_of(task, "flags"):
        start = checks.static_pieces_of(flag, "flags")[0]
        if not (isinstance(start, str) and start.startswith("--")):
            raise DefinitionError("Write each of the flags whole, such as '--gpus=all'.")
        if start.partition("=")[0] in ("--name", "--rm", "--restart", "--detach"):
            raise DefinitionError(f"With {start}, a timeout or a cancel could miss the container.")


def execute(call: Call) -> Completion:
    context, engine = call.context, _find_engine(call.task.config.get("engine"))
    name = f"headrace-{context.idempotency_key}-{secrets.token_hex(4)}"
    label = f"{_LABEL}={context.idempotency_key}"
    variables = attempt_variables(context) | call.environment()
    file, inherited = _environment_file(context, variables)
    create = [
        *(engine, "create", "--rm", f"--name={name}", f"--label={label}", f"--env-file={file}"),
        *(f"--{each}={call.text(each)}" for each in _SETTINGS if each in call.task.inputs),
        *(f"--volume={_volume(each)}" for each in call.pieces_of_each("volumes")),
        *map(joined, call.pieces_of_each("flags")),
        _image(call.text("image")),
        *map(joined, call.arguments("command")),
    ]
    if context.attempt > 1:  # every process of an earlier one may have been killed at once
        earlier = _output_of(engine, "ps", "--all", "--quiet", f"--filter=label={label}")
        _remove(engine, *earlier.split())
    # In two steps, so that nothing can start after it was removed.
    with _removed_if_killed(engine, name), unless_finished(lambda: _remove(engine, name)):
        try:
            run_command(create, context, inherited)
        except CommandFailed as failure:
            raise CommandFailed(f"{engine} could not create the container. {failure}") from None
        finally:
            file.unlink()
        return complete_with_command([engine, "start", "--attach", name], context)


def _find_engine(chosen: str | None) -> str:
    choices = [chosen] if chosen else _ENGINES
    if engine := next(filter(shutil.which, choices), None):
        return engine
    raise CommandFailed(f"A container needs {' or '.join(choices)} on the runner's PATH.")


def _environment_file(context: Context, variables: dict[str, str]) -> tuple[Path, dict[str, str]]:
    """Not all in the engine's own environment, where HOME or DOCKER_HOST would steer it.

    A file cannot hold several lines, so such a variable is only named there, and inherited.
    """
    inherited = {
        name: value
        for name, value in variables.items()
        if not value.isprintable() or len(value.encode()) > _LONGEST_LINE
    }
    lines = (name if name in inherited else f"{name}={value}" for name, value in variables.items())
    file = context.work_dir.parent / "environment"
    file.touch(0o600)
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return file, inherited


def _image(name: str) -> str:
    if not _IMAGE.fullmatch(name):
        raise BadValue(f"{name!r:.80} is not the name of an image, such as 'python:3.13-slim'.")
    return name


def _volume(pieces: Pieces) -> str:
    if any(isinstance(piece, Value) and ":" in piece.text for piece in pieces):
        raise BadValue("A value in a volume cannot hold ':', which would change what is mounted.")
    source, colon, rest = joined(pieces).partition(":")
    if not (source and colon and rest):
        raise BadValue("A volume is 'SOURCE:/path/inside', or that with ':ro'.")
    is_path = "/" in source or source.startswith(".")  # and not the name of a volume
    return f"{os.path.abspath(source) if is_path else source}:{rest}"


@contextmanager
def _removed_if_killed(engine: str, container: str) -> Iterator[None]:
    """A killed worker cannot clean up, so a shell waits to do it when the worker's pipe closes."""
    command = ["/bin/sh", "-c", _UNLESS_TOLD, "sh", *_removal(engine), container]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet) as shell:
        try:
            yield
        finally:
            shell.communicate(b"done\n")


def _remove(engine: str, *containers: str) -> None:
    if containers:
        _output_of(*_removal(engine), *containers)


def _removal(engine: str) -> list[str]:
    # Podman would first wait ten seconds for the container to stop by itself.
    at_once = ["--time=0"] if "podman" in Path(engine).name else []
    return [engine, "rm", "--force", "--volumes", *at_once]


def _output_of(*command: str) -> str:
    """A failure is passed over: the container is usually gone already."""
    return subprocess.run(command, capture_output=True, text=True, timeout=_REMOVE_SECONDS).stdout
