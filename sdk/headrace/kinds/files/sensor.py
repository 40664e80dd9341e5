"""Waits until a file exists, or a folder holds files that match, and they have stopped growing."""

import glob
import hashlib
import os
import stat
import time
from collections.abc import Callable
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from headrace.connections.file_systems import Connection, Details, modified_seconds, options_in
from headrace.connections.partial_files import (
    LONG_SETTLE_SECONDS,
    SHORT_SETTLE_SECONDS,
    is_job_folder,
    is_temporary,
    shows_only_whole_files,
)
from headrace.extending import Call, Completion, Task, add_sensor, checks, without_none
from headrace.templating.locations import is_web, to_location
from headrace_events.messages.task_queries import SaveNotes
from headrace_events.system.linux import is_being_written
from headrace_events.system.mounts import is_local
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import BadValue, DefinitionError, HeadraceError

_ABSENT_OR_BUSY = (404, 408, 410, 429)
_ONE_FOLDER = "The pattern is for names in one folder, such as '*.csv'."


class _Stat(NamedTuple):
    size: int
    modified: float = 0
    is_file: bool = True


def wait_for_file(
    path: Any,
    pattern: Any = None,
    *,
    settle: Duration | None = None,
    secret: str | None = None,
    **options: Any,
) -> Any:
    """Poll until a path or URL exists or, with `pattern`, until that folder has such files.

    They must stay unchanged for `settle`. By default that is 2 seconds, or a minute where
    nothing else shows that their writer has finished.
    """
    seconds = None if settle is None else parse_duration(settle).total_seconds()
    config = without_none(settle=seconds, secret=secret)
    inputs = without_none(path=path, pattern=pattern)
    options |= {"called": "wait_for_file", "keeps_notes": seconds != 0}
    return add_sensor("file_sensor", inputs, config, **options)


def validate(task: Task, root: Path) -> None:
    checks.require_secret_name(task, "secret", optional=True)
    checks.refuse_password_in(path := checks.static_pieces(task, "path"), "Put it in secret=...")
    if any(isinstance(piece, str) and "*" in piece for piece in path):
        raise DefinitionError("Give the names apart: wait_for_file('inbox', pattern='*.csv').")
    if "pattern" in task.inputs:
        if any(isinstance(p, str) and "/" in p for p in checks.static_pieces(task, "pattern")):
            raise DefinitionError(_ONE_FOLDER)
        if isinstance(path[0], str) and is_web(path[0]):
            raise DefinitionError("A web server lists no folders, so it takes no pattern.")


def execute(call: Call) -> Completion:
    location = to_location(call.pieces_of("path"))
    options = options_in(call.task.config.get("secret"), call.context.secret)
    if is_web(location):
        return _poll_web_server(call, location, options)
    location, pattern = location.rstrip("/") or "/", _pattern(call)
    found = _list(location, pattern, options)
    if unfinished := [p for p in found if p != location and _is_unfinished(_name(p), pattern)]:
        return call.not_yet(f"{location} is still being written: it holds {_name(unfinished[0])}.")
    if pattern:
        found = {path: info for path, info in found.items() if info.is_file}
    if not found:
        return call.not_yet(f"There is no {location}{pattern and '/'}{pattern}.")
    done = Completion(sorted(found) if pattern else location, was_printed=not pattern)
    return _wait_for_writers(call, location, found) or done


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


def _wait_for_writers(
    call: Call, location: str, found: dict[str, _Stat], age: float = 0
) -> Completion | None:
    """None once the files seem complete. `age` is how long they are known to be unchanged."""
    if (settle := call.task.config.get("settle")) == 0:
        return None
    sees_writers = shows_only_whole_files(location)
    if "://" not in location and is_local(location):
        writers = {path: is_being_written(path) for path in found if found[path].is_file}
        if open_file := next(filter(writers.get, writers), None):
            return call.not_yet(f"{open_file} is still open for writing.")
        sees_writers = None not in writers.values()
        # Only here, as another machine's file times cannot be compared with our clock.
        age = time.time() - max(each.modified for each in found.values())
    settle = settle or (SHORT_SETTLE_SECONDS if sees_writers else LONG_SETTLE_SECONDS)
    if age >= settle or not (pause := _pause_to_settle(call, found, settle)):
        return None
    print(f"Not yet. {location} may still be changing.")
    return Completion(poll_again_after=pause)


def _pause_to_settle(call: Call, found: dict[str, _Stat], settle: float) -> float | None:
    """None if the files are as the last poll saw them, which was at least `settle` ago."""
    assert call.work.history
    config, before = call.task.config, call.host.load(call.work.history.notes)
    seen = hashlib.sha256(ascii((call.context.attempt, sorted(found.items()))).encode()).hexdigest()
    if seen == before:
        return None
    call.host.query(SaveNotes(seen))
    # A long upload is looked at no more often than an absent file.
    return float(max(settle, config["every"] if before else 0))


def _poll_web_server(call: Call, url: str, options: dict[str, Any]) -> Completion:
    from headrace.connections import web

    try:
        with web.requesting_file(url, options.get("headers", {})) as response:
            status, length = response.status_code, response.headers.get("content-length")
    except web.NoResponse as error:
        return call.not_yet(str(error))
    if status in web.WHOLE_FILE:
        now, modified = (web.time_in_header(response, name) for name in ("date", "last-modified"))
        age = now - modified if now and modified else 0  # both are by the server's clock
        # Only the length is compared: a file that is made on request has a new time each time.
        waiting = _wait_for_writers(call, url, {url: _Stat(int(length))}, age) if length else None
        return waiting or Completion(url, was_printed=True)
    if status in _ABSENT_OR_BUSY or response.is_success or response.is_server_error:
        return call.not_yet(f"{web.describe(response)}.")
    raise HeadraceError(f"{web.describe(response)}.")


def _list(location: str, pattern: str, options: dict[str, Any]) -> dict[str, _Stat]:
    """The entries that match or are unfinished. With no pattern, the path and all its entries."""

    def wanted(name: str) -> bool:
        return not pattern or _matches(name, pattern) or _is_unfinished(name, pattern)

    try:
        if "://" in location:
            return _list_url(location, options, wanted, itself=not pattern)
        return _list_path(location, wanted, itself=not pattern)
    except HeadraceError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise HeadraceError(f"Cannot look at {location}. {type(error).__name__}: {error}") from None


def _list_path(path: str, wanted: Callable[[str], bool], *, itself: bool) -> dict[str, _Stat]:
    paths, found = [path] if itself else [], {}
    if not itself or (os.path.isdir(path) and os.access(path, os.R_OK)):
        with suppress(FileNotFoundError):
            paths += (os.path.join(path, name) for name in os.listdir(path) if wanted(name))
    for each in paths:
        with suppress(FileNotFoundError):
            status = os.stat(each)
            found[each] = _Stat(status.st_size, status.st_mtime, stat.S_ISREG(status.st_mode))
    return found


def _list_url(
    url: str, options: dict[str, Any], wanted: Callable[[str], bool], *, itself: bool
) -> dict[str, _Stat]:
    found: dict[str, Details] = {}
    # In this order, as a key file that is missing is no reason to go on waiting.
    with closing(Connection(url, options)) as at, suppress(FileNotFoundError):
        if itself:
            found[url] = at.system.info(at.path)
        if not itself or found[url]["type"] == "directory":
            named = ((_name(each["name"]), each) for each in at.system.ls(at.path, detail=True))
            found |= {f"{url}/{name}": each for name, each in named if name and wanted(name)}
    return {
        path: _Stat(each["size"], modified_seconds(each), each["type"] == "file")
        for path, each in found.items()
    }


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and not is_temporary(name, [pattern])


def _is_unfinished(name: str, pattern: str) -> bool:
    """Whether this entry shows that more of what is waited for is to come."""
    if pattern:
        return is_job_folder(name)
    is_permanent = name.startswith(".") or "~" in name  # as checksums and editors' backups do
    return not is_permanent and is_temporary(name)


def _name(path: str) -> str:
    return path.rpartition("/")[2]
