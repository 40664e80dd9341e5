"""Nodes that run another tool: dbt, or a container."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headrace.authoring.add_task import add_task, without_none
from headrace.authoring.builder import current_builder
from headrace.authoring.option_checks import checked, one_of, optional
from headrace.execution.kind_registry import SHIPS

_Path = str | os.PathLike[str]


def dbt(
    command: str | Sequence[str] = "build",
    *,
    project_dir: _Path = ".",
    profiles_dir: _Path | None = None,
    target: Any = None,
    vars: Mapping[str, Any] | None = None,
    env: Mapping[str, Any] | None = None,
    program: _Path | None = None,
    **options: Any,
) -> Any:
    """Run one dbt command, or a list of them, on a project that is shipped with the code.

    The result counts dbt's nodes by how they ended, as in `{"success": 3, "pass": 8}`.
    """
    from headrace.authoring.input_checks import in_project
    from headrace.kinds.dbt.project import files_of

    root = Path(current_builder("dbt").root)
    if profiles_dir is not None and (root / profiles_dir).is_relative_to(root):
        profiles_dir = in_project(root, profiles_dir, "profiles_dir")
    config = without_none(
        project_dir=in_project(root, project_dir, "The dbt project"),
        profiles_dir=profiles_dir and os.fspath(profiles_dir),
        program=program and os.fspath(program),
    )
    config[SHIPS] = files_of(root, project_dir, profiles_dir)
    inputs = without_none(commands=command, target=target, vars=vars, env=env)
    return add_task("dbt", inputs, config, **options)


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
    checked({"pull": pull}, {"pull": optional(one_of(("always", "missing", "never")))})
    inputs = without_none(
        image=image, command=command, env=env, volumes=volumes, flags=flags, pull=pull
    )
    inputs |= without_none(entrypoint=entrypoint, workdir=workdir, user=user, network=network)
    inputs |= without_none(cpus=cpus, memory=memory)
    return add_task(
        "container", inputs, without_none(engine=engine and os.fspath(engine)), **options
    )
