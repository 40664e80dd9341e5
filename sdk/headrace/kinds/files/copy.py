"""Copies one file between paths or URLs. Its result is where the copy is."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from headrace.connections.file_systems import options_in
from headrace.connections.file_transfer import reading, write_whole
from headrace.extending import Call, Completion, Task, add_task, checks, without_none
from headrace.templating.locations import is_web, to_location
from headrace_model.errors import BadValue, DefinitionError, HeadraceError

_NO_UPLOADS = "A copy cannot go to an http(s) URL. Send a request with http(...)."


def copy_file(
    source: Any,
    target: Any,
    *,
    source_secret: str | None = None,
    target_secret: str | None = None,
    **options: Any,
) -> Any:
    """Copy a file between paths or URLs. The target appears whole or not at all.

    Each secret holds a JSON object of options for that end's file system.
    """
    inputs = {"source": source, "target": target}
    config = without_none(source_secret=source_secret, target_secret=target_secret)
    return add_task("copy", inputs, config, called="copy_file", **options)


def validate(task: Task, root: Path) -> None:
    for end in ("source", "target"):
        checks.require_secret_name(task, f"{end}_secret", optional=True)
        checks.refuse_password_in(checks.static_pieces(task, end), f"Put it in {end}_secret=...")
    source, target = (checks.static_pieces(task, end) for end in ("source", "target"))
    if isinstance(target[0], str) and is_web(target[0]):
        raise DefinitionError(_NO_UPLOADS)
    if isinstance(last := source[-1], str) and (
        last.endswith("/") or "*" in last.partition("?")[0]
    ):
        raise DefinitionError("copy_file copies one file. For several, put it in a mapped @group.")


def execute(call: Call) -> Completion:
    source, target = (to_location(call.pieces_of(end)) for end in ("source", "target"))
    if is_web(target):
        raise BadValue(_NO_UPLOADS)
    if target.endswith("/") or os.path.isdir(target):
        target = f"{target.rstrip('/')}/{_name_of(source)}"
    print(f"Copying {source} to {target}", flush=True)
    try:
        with reading(source, _options(call, "source")) as chunks:
            size = write_whole(target, _options(call, "target"), chunks, _mode_of(source))
    except HeadraceError:
        raise
    except Exception as error:  # each file system has errors of its own
        reason = f"{type(error).__name__}: {error}"
        raise HeadraceError(f"Cannot copy {source} to {target}. {reason}") from None
    print(f"Copied {size:,} bytes.")
    call.context.set("size", size)
    return Completion(target, was_printed=True)


def _options(call: Call, end: str) -> dict[str, Any]:
    return options_in(call.task.config.get(f"{end}_secret"), call.context.secret)


def _mode_of(source: str) -> int:
    """As with cp, the copy of a private file is private."""
    return 0o666 if "://" in source else os.stat(source).st_mode & 0o777


def _name_of(source: str) -> str:
    name = (unquote(urlsplit(source).path) if is_web(source) else source).rpartition("/")[2]
    if name in ("", ".", ".."):
        raise BadValue(f"{source} ends in no file name. Give the target one.")
    return name
