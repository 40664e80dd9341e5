"""Waits until a file exists, or a folder holds files that match, and they have stopped growing."""

import glob
import os
import time
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from headrace.connections.file_systems import TEMPORARY_NAME, Connection, modified_seconds
from headrace.connections.options import options_in
from headrace.kinds import checks
from headrace.kinds.call import Call, Completion
from headrace.templating.locations import is_web, to_location
from headrace_model.errors import DefinitionError, HeadraceError
from headrace_model.spec import Task

_ABSENT = (404, 410)


class _Stamp(NamedTuple):
    size: int
    modified: float


def validate(task: Task, root: Path) -> None:
    checks.require_secret_name(task, "secret", optional=True)
    checks.refuse_password_in(path := checks.written(task, "path"), "Put it in secret=...")
    if any(isinstance(piece, str) and "*" in piece for piece in path):
        raise DefinitionError("Give the names apart: wait_for_file('inbox', pattern='*.csv').")
    if "pattern" in task.inputs:
        if any(isinstance(p, str) and "/" in p for p in checks.written(task, "pattern")):
            raise DefinitionError("The pattern is for names in one folder, such as '*.csv'.")
        if isinstance(path[0], str) and is_web(path[0]):
            raise DefinitionError("A web server lists no folders, so it takes no pattern.")


def execute(call: Call) -> Completion:
    config, location = call.task.config, to_location(call.pieces_of("path")).rstrip("/") or "/"
    options = options_in(config.get("secret"), call.context.secret)
    pattern = "".join(
        piece if isinstance(piece, str) else glob.escape(piece.text)
        for piece in call.pieces_of("pattern")
    )
    if is_web(location):
        return _on_the_web(call, location, options)
    if not (found := _look(location, pattern, options)):
        return call.not_yet(f"There is no {location}{pattern and '/'}{pattern}.")
    # Another machine's clock says nothing of a file's age.
    age = 0 if "://" in location else time.time() - max(each.modified for each in found.values())
    if age < config["settle"]:
        time.sleep(config["settle"] - max(age, 0))
        if _look(location, pattern, options) != found:
            return call.not_yet(f"{location} is still changing.")
    return Completion(sorted(found) if pattern else location, was_printed=not pattern)


def _on_the_web(call: Call, url: str, options: dict[str, Any]) -> Completion:
    from headrace.connections.web import NoAnswer, describe, requesting

    try:
        with requesting("GET", url, options.get("headers", {})) as response:
            if response.is_success:
                return Completion(url, was_printed=True)
            if response.status_code in _ABSENT or response.is_server_error:
                return call.not_yet(f"{describe(response)}.")
            raise HeadraceError(f"{describe(response)}.")
    except NoAnswer as silence:
        return call.not_yet(str(silence))


def _look(location: str, pattern: str, options: dict[str, Any]) -> dict[str, _Stamp]:
    try:
        if "://" in location:
            return _look_at_url(location, pattern, options)
        if not pattern:
            return {location: _stamp(os.stat(location))}
        with os.scandir(location) as entries:
            files = [each for each in entries if _matches(each.name, pattern) and each.is_file()]
            return {each.path: _stamp(each.stat()) for each in files}
    except FileNotFoundError:
        return {}
    except HeadraceError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise HeadraceError(f"Cannot look at {location}. {type(error).__name__}: {error}") from None


def _look_at_url(url: str, pattern: str, options: dict[str, Any]) -> dict[str, _Stamp]:
    with closing(Connection(url, options)) as at:
        if pattern:
            files = (each for each in at.system.ls(at.path, detail=True) if each["type"] == "file")
            named = ((each["name"].rpartition("/")[2], each) for each in files)
            found = {f"{url}/{name}": each for name, each in named if _matches(name, pattern)}
        else:
            found = {url: at.system.info(at.path)}
    return {name: _Stamp(each["size"], modified_seconds(each)) for name, each in found.items()}


def _matches(name: str, pattern: str) -> bool:
    return bool(name) and fnmatchcase(name, pattern) and not TEMPORARY_NAME.match(name)


def _stamp(status: os.stat_result) -> _Stamp:
    return _Stamp(status.st_size, status.st_mtime)
