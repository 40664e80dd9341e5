"""Waits until a file exists, or a folder holds files that match, and they have stopped growing."""

import glob
import hashlib
import os
import time
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from headrace.connections.file_systems import TEMPORARY_NAME, Connection, modified_seconds
from headrace.connections.options import options_in
from headrace.kinds import checks
from headrace.kinds.call import Call, Completion
from headrace.templating.locations import is_web, to_location
from headrace_events.enquiries import KeepNotes
from headrace_model.errors import BadValue, DefinitionError, HeadraceError
from headrace_model.spec import Task

_ABSENT_OR_BUSY = (404, 408, 410, 429)
_ONE_FOLDER = "The pattern is for names in one folder, such as '*.csv'."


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
            raise DefinitionError(_ONE_FOLDER)
        if isinstance(path[0], str) and is_web(path[0]):
            raise DefinitionError("A web server lists no folders, so it takes no pattern.")


def execute(call: Call) -> Completion:
    config, location = call.task.config, to_location(call.pieces_of("path"))
    options = options_in(config.get("secret"), call.context.secret)
    if is_web(location):
        return _on_the_web(call, location, options)
    location, pattern = location.rstrip("/") or "/", _pattern(call)
    if not (found := _look(location, pattern, options)):
        return call.not_yet(f"There is no {location}{pattern and '/'}{pattern}.")
    # Another machine's clock says nothing of a file's age.
    age = 0 if "://" in location else time.time() - max(each.modified for each in found.values())
    if config["settle"] and age < config["settle"] and (pause := _pause_to_settle(call, found)):
        print(f"Not yet. {location} may still be changing.")
        return Completion(poll_again_after=pause)
    return Completion(sorted(found) if pattern else location, was_printed=not pattern)


def _pattern(call: Call) -> str:
    """A value that is a part of it is plain text. One that is all of it is the pattern."""
    if "pattern" not in call.task.inputs:
        return ""
    if len(pieces := call.pieces_of("pattern")) > 1:
        pattern = "".join(p if isinstance(p, str) else glob.escape(p.text) for p in pieces)
    else:
        pattern = call.input("pattern")
    if not (isinstance(pattern, str) and pattern) or "/" in pattern:
        raise BadValue(f"{_ONE_FOLDER} It cannot be {pattern!r:.60}.")
    return pattern


def _pause_to_settle(call: Call, found: dict[str, _Stamp]) -> float | None:
    """None if the files are as the last poll saw them, which was at least `settle` ago."""
    assert call.work.standing
    config, before = call.task.config, call.host.load(call.work.standing.notes)
    seen = hashlib.sha256(ascii((call.context.attempt, sorted(found.items()))).encode()).hexdigest()
    if seen == before:
        return None
    call.host.enquire(KeepNotes(seen))
    # A long upload is looked at no more often than an absent file.
    return float(max(config["settle"], config["every"] if before else 0))


def _on_the_web(call: Call, url: str, options: dict[str, Any]) -> Completion:
    from headrace.connections.web import NoAnswer, describe, requesting

    try:
        with requesting("GET", url, options.get("headers", {})) as response:
            if response.is_success:
                return Completion(url, was_printed=True)
            if response.status_code in _ABSENT_OR_BUSY or response.is_server_error:
                return call.not_yet(f"{describe(response)}.")
            raise HeadraceError(f"{describe(response)}.")
    except NoAnswer as silence:
        return call.not_yet(str(silence))


def _look(location: str, pattern: str, options: dict[str, Any]) -> dict[str, _Stamp]:
    try:
        if "://" in location:
            return _look_at_url(location, pattern, options)
        return _look_at_path(location, pattern)
    except HeadraceError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise HeadraceError(f"Cannot look at {location}. {type(error).__name__}: {error}") from None


def _look_at_path(path: str, pattern: str) -> dict[str, _Stamp]:
    with suppress(FileNotFoundError):
        if not pattern:
            return {path: _stamp(os.stat(path))}
        with os.scandir(path) as entries:
            files = [each for each in entries if _matches(each.name, pattern) and each.is_file()]
            return {each.path: _stamp(each.stat()) for each in files}
    return {}


def _look_at_url(url: str, pattern: str, options: dict[str, Any]) -> dict[str, _Stamp]:
    found = {}
    # In this order, as a key file that is missing is no reason to go on waiting.
    with closing(Connection(url, options)) as at, suppress(FileNotFoundError):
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
