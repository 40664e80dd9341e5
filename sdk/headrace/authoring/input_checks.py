"""What validators ask of a task before any of its templates has a value."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from headrace.authoring.option_checks import checked, secret_name
from headrace.templating.analysis import sketch, uses_secret
from headrace.templating.rendering import UNKNOWN, Pieces, Value
from headrace_model.bindings import Binding, Dict, List, Literal, Template, walk
from headrace_model.errors import DefinitionError
from headrace_model.spec import Task

_PASSWORD_IN_URL = re.compile(r"[^/]*://[^/@]*:[^/@\0]+@")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.]*")


def static_pieces(task: Task, name: str) -> Pieces:
    """An input that must be text, with UNKNOWN for each part that only a run can tell."""
    return static_pieces_of(task.inputs.get(name, Literal(None)), name)


def static_pieces_of(binding: Binding, name: str) -> Pieces:
    match binding:
        case Template(text):
            return sketch(text)
        case Literal(str(text)) if text.strip():
            return [text]
        case Literal() | List() | Dict():
            raise DefinitionError(f"{name!r} must be some text.")
    return [UNKNOWN]


def items_of(task: Task, name: str) -> Iterator[Binding]:
    """The items of an input that is a list, or else the input itself."""
    if binding := task.inputs.get(name):
        yield from binding.items if isinstance(binding, List) else [binding]


def require_dicts(task: Task, *names: str) -> None:
    for name in names:
        if isinstance(task.inputs.get(name), Literal | List):
            raise DefinitionError(f"{name!r} must be a dict.")


def require_environment(task: Task) -> None:
    if not isinstance(env := task.inputs.get("env", Dict({})), Dict):
        raise DefinitionError("'env' must be a dict, with its names written out.")
    for name in env.entries:
        if not _VARIABLE_NAME.fullmatch(name):
            raise DefinitionError(f"{name!r} cannot be the name of an environment variable.")


def require_secret_name(task: Task, option: str, *, optional: bool = False) -> None:
    if option in task.config or not optional:
        checked({option: task.config.get(option)}, {option: secret_name})


def refuse_password_in(url: Pieces, instead: str) -> None:
    if _PASSWORD_IN_URL.match("".join("\0" if isinstance(p, Value) else p for p in url)):
        raise DefinitionError(
            f"A password in a URL would be stored on the bus for all its readers. {instead}"
        )


def refuse_secrets_in(task: Task, *names: str) -> None:
    """For inputs that end up on a command line."""
    for name in filter(task.inputs.__contains__, names):
        templates = (each for each in walk(task.inputs[name]) if isinstance(each, Template))
        if any(uses_secret(each.text) for each in templates):
            raise DefinitionError(
                f"A secret in {name!r} would be on a command line, which every user of the "
                "machine can read. Pass it in env={...}."
            )


def in_project(root: Path, path: object, what: str) -> str:
    """A path that must be shipped with the code, as it is named in the bundle."""
    if not isinstance(path, str | os.PathLike) or "{{" in os.fspath(path):
        raise DefinitionError(f"{what} must be a path, and is read at load time: no template.")
    full = Path(os.path.normpath(root / path))
    if not full.is_relative_to(root):
        raise DefinitionError(
            f"{what} {os.fspath(path)!r} is outside the project's folder, so runners would not "
            "get it. Move it in, or deploy a folder that holds both."
        )
    if not full.exists():
        raise DefinitionError(
            f"{what} {os.fspath(path)!r} does not exist in the project's folder, {root}."
        )
    return full.relative_to(root).as_posix()
