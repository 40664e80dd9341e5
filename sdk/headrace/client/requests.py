"""A person's request for a run, checked before anything is published."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import msgspec

from headrace.authoring.triggers import locate
from headrace.client.connection import new_id
from headrace_events.catalog import Definition
from headrace_events.installation import Installation
from headrace_events.messages.runs import RunRequest
from headrace_events.work import Event, file_event
from headrace_model.errors import UsageError
from headrace_model.moments import parse_moment, partition_time
from headrace_model.names import require_label
from headrace_model.params import resolve_params
from headrace_model.spec import Workflow


async def manual_request(
    installation: Installation,
    definition: Definition,
    spec: Workflow,
    params: Mapping[str, Any],
    at: date | str | None,
    partition: str | None,
    files: Sequence[str | os.PathLike[str]],
) -> RunRequest:
    now, timezone = datetime.now(UTC), spec.trigger.timezone
    if partition is not None:
        require_label("A partition", partition)
    given = None if at is None else parse_moment(str(at), timezone)
    events = [_file_event(definition.name, os.fspath(file), now) for file in files]
    return RunRequest(
        definition.name,
        run_id=new_id(),
        release=definition.release,
        params=resolve_params(spec.params, params),
        logical_time=given or partition_time(partition, timezone) or now,
        events=await installation.blobs.pack(msgspec.json.encode(events)),
        partition=partition,
    )


def _file_event(workflow: str, file: str, now: datetime) -> Event:
    path = locate(file)
    if "://" in path:
        return file_event(workflow, path, 0, int(now.timestamp() * 1e9), now)
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {path}.")
    status = os.stat(path)
    return file_event(workflow, path, status.st_size, status.st_mtime_ns, now)
