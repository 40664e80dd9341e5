"""A person's request for a run, checked before anything is published."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import msgspec

from headrace.authoring.triggers import locate
from headrace.client.audit import new_id
from headrace.client.http.bodies import ArrivedFile
from headrace_events.installation.catalog import Definition
from headrace_events.installation.installation import Installation
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event, file_event
from headrace_model import limits
from headrace_model.errors import UsageError
from headrace_model.names import require_label
from headrace_model.params import resolve_params
from headrace_model.spec import Workflow
from headrace_model.times import parse_moment, partition_time
from headrace_model.values import to_json

File = str | os.PathLike[str] | ArrivedFile
Files = File | Sequence[File]


async def manual_request(
    installation: Installation,
    definition: Definition,
    spec: Workflow,
    params: Mapping[str, Any],
    at: date | str | None,
    partition: str | None,
    files: Files,
) -> RunRequest:
    now, timezone = datetime.now(UTC), spec.trigger.timezone
    if partition is not None:
        require_label("A partition", partition)
    given = None if at is None else parse_moment(str(at), timezone)
    events = [_file_event(definition.name, file, now) for file in look_at(files)]
    return RunRequest(
        definition.name,
        run_id=new_id(),
        release=definition.release,
        params=resolve_params(spec.params, params),
        logical_time=given or partition_time(partition, timezone) or now,
        events=await installation.blobs.pack(msgspec.json.encode(events)),
        partition=partition,
    )


def _file_event(workflow: str, file: ArrivedFile, now: datetime) -> Event:
    modified_ns = int(now.timestamp() * 1e9) if file.modified_ns is None else file.modified_ns
    return file_event(workflow, locate(file.path), file.size, modified_ns, now)


def look_at(files: Files) -> list[ArrivedFile]:
    """On the caller's machine. The console takes a file as it is described."""
    if isinstance(files, str | os.PathLike | ArrivedFile):
        return [_look_at(files)]
    return list(map(_look_at, files))


def _look_at(file: File) -> ArrivedFile:
    if isinstance(file, ArrivedFile):
        return file
    path = locate(os.fspath(file))
    if "://" in path:
        return ArrivedFile(path)
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}.")
    status = os.stat(path)
    return ArrivedFile(path, status.st_size, status.st_mtime_ns)


def params_as_json(params: Mapping[str, Any] | None) -> bytes:
    """For whoever has the declarations to check them against."""
    given = _dates_as_text(dict(params or {}))
    return to_json(given, "The set of parameters", limits.PARAMS_BYTES)


def _dates_as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _dates_as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_dates_as_text, value))
    return value.isoformat() if isinstance(value, date) else value
