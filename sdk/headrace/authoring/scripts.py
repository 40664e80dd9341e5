"""Tasks that run a file of the project: a script, a wheel, a JAR or a notebook."""

import glob
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headrace.authoring.add_task import Using, add_task, without_none
from headrace.authoring.builder import current_builder
from headrace.authoring.option_checks import checked, optional, secret_name
from headrace.execution.kind_registry import SHIPS
from headrace.kinds.scripts.wheels import require_one_version_of_each
from headrace_model.errors import DefinitionError

StrPath = str | os.PathLike[str]


def script(path: StrPath, args: Sequence[Any] = (), *, using: Using = None, **options: Any) -> Any:
    """Run a Python file as the main program. Each of `args` is one argument, and a template."""
    (file,) = files = _files("script", path, is_pattern=False)
    config = {"path": file, SHIPS: files}
    return _add("script", {"args": _listed(args)}, config, using, options)


def wheel(
    package: str,
    entry_point: str,
    args: Sequence[Any] = (),
    *,
    params: Mapping[str, Any] | None = None,
    file: StrPath | None = None,
    using: Using = None,
    **options: Any,
) -> Any:
    """Call an entry point of an installed package, or of the wheel at `file`, which may be a
    pattern. `params` become arguments of the form `--name=value`."""
    files = [] if file is None else _files("wheel", file)
    require_one_version_of_each(files)
    config = {"package": package, "entry_point": entry_point, "wheels": files, SHIPS: files}
    inputs = {"args": _listed(args), "params": params or {}}
    return _add("wheel", inputs, config, using, options)


def jar(
    path: StrPath,
    args: Sequence[Any] = (),
    *,
    main_class: str | None = None,
    java_options: Sequence[str] = (),
    env: Mapping[str, Any] | None = None,
    using: Using = None,
    **options: Any,
) -> Any:
    """Run a JAR. With `main_class`, `path` may be a pattern for all of the class path."""
    files = _files("jar", path)
    if len(files) > 1 and not main_class:
        raise DefinitionError(f"{os.fspath(path)!r} matches several JARs. Give main_class.")
    config = {
        "jars": files,
        "main_class": main_class,
        "java_options": _listed(java_options),
        SHIPS: files,
    }
    return add_task(
        "jar", without_none(args=_listed(args), env=env), config, using=using, **options
    )


def notebook(
    path: StrPath,
    params: Mapping[str, Any] | None = None,
    *,
    output: Any = None,
    connection: str | None = None,
    using: Using = None,
    **options: Any,
) -> Any:
    """Run a Jupyter notebook or a Databricks source notebook, and keep the executed copy at
    `output`. Its `%sql` cells run on `connection`, or else in Spark."""
    from headrace.kinds.scripts.notebook_cells import notebooks_run_by

    checked({"connection": connection}, {"connection": optional(secret_name)})
    (file,) = _files("notebook", path, is_pattern=False)
    root = Path(current_builder("notebook").root)
    try:
        others = [called for _, _, called in notebooks_run_by(root / file, root)]
    except DefinitionError as error:  # so that it has this call's place too
        raise DefinitionError(str(error)) from None
    ships = [file, *(_files("notebook", each, is_pattern=False)[0] for each in others)]
    config = {"path": file, "connection": connection, SHIPS: ships}
    inputs = without_none(params=params or {}, output=output)
    return _add("notebook", inputs, config, using, options)


def _add(
    kind: str,
    inputs: Mapping[str, Any],
    config: Mapping[str, Any],
    using: Using,
    options: Mapping[str, Any],
) -> Any:
    """These run in the worker itself, and may leave it in any state."""
    return add_task(kind, inputs, config, using=using, **{**options, "isolated": True})


def _listed(arguments: Sequence[Any]) -> list[Any]:
    if not isinstance(arguments, list | tuple):
        raise DefinitionError(
            'Arguments are a list, with one item for each: ["--day", "{{ ds }}"].'
        )
    return list(arguments)


def _files(kind: str, path: StrPath, *, is_pattern: bool = True) -> list[str]:
    """Relative to the project."""
    root = current_builder(kind).root
    relative = os.path.relpath(os.path.join(root, path), root)
    if relative.split(os.sep)[0] == os.pardir:
        raise DefinitionError(f"{os.fspath(path)!r} is outside the project, so no runner has it.")
    names = sorted(glob.glob(relative, root_dir=root)) if is_pattern else [relative]
    if not (files := [name for name in names if Path(root, name).is_file()]):
        raise DefinitionError(f"There is no file {relative!r} in the project's folder.")
    return files
