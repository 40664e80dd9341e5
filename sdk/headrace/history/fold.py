"""History's tables, and what each message does to them."""

import sqlite3
from collections.abc import Iterable, Sequence

import msgspec

from headrace_events import catalog
from headrace_events.catalog import Definition, Deployed, Project
from headrace_events.messages.base import Message
from headrace_events.messages.public import Alert, RunStatus, TaskLog, TaskStatus
from headrace_events.messages.storage import Deployment
from headrace_model.states import RunState, TaskState

# Part of the file's name: after a change here, the cache is simply made anew.
LAYOUT = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS positions (topic, number, offset, PRIMARY KEY (topic, number));
CREATE TABLE IF NOT EXISTS runs (
    id TEXT UNIQUE, workflow, state, logical_time, requested_at, started_at, ended_at, status
);
CREATE INDEX IF NOT EXISTS runs_by_time ON runs (requested_at);
CREATE INDEX IF NOT EXISTS runs_by_workflow ON runs (workflow, requested_at);
CREATE TABLE IF NOT EXISTS tasks (
    run_id, task, started_at, ended_at, status, UNIQUE (run_id, task)
);
CREATE TABLE IF NOT EXISTS log_spans (run_id PRIMARY KEY, first, last);
CREATE TABLE IF NOT EXISTS alerts (workflow, subject, alert, PRIMARY KEY (workflow, subject));
CREATE TABLE IF NOT EXISTS workflows (name PRIMARY KEY, deployed);
CREATE TABLE IF NOT EXISTS projects (name PRIMARY KEY, project);
CREATE TABLE IF NOT EXISTS releases (version PRIMARY KEY, release);
CREATE TABLE IF NOT EXISTS deployments (id PRIMARY KEY, refusal)
"""

_encode = msgspec.json.encode
decode_deployed = msgspec.json.Decoder(Deployed).decode


def fold(connection: sqlite3.Connection, offset: int, message: Message) -> None:
    match message:
        case TaskStatus(state=state):
            time = message.time.timestamp()
            is_active = state in (TaskState.RUNNING, TaskState.WAITING)
            connection.execute(
                "INSERT INTO tasks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "started_at = coalesce(started_at, excluded.started_at), "
                "ended_at = excluded.ended_at, status = excluded.status",
                (
                    message.run_id,
                    message.task,
                    time if is_active else None,
                    time if state.ended else None,
                    _encode(message),
                ),
            )
        case RunStatus(state=state):
            time = message.time.timestamp()
            connection.execute(
                "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "state = excluded.state, started_at = coalesce(started_at, excluded.started_at), "
                "ended_at = excluded.ended_at, status = excluded.status",
                (
                    message.run_id,
                    message.workflow,
                    state.value,
                    message.logical_time.timestamp(),
                    time,
                    time if state is RunState.RUNNING else None,
                    time if state.ended else None,
                    _encode(message),
                ),
            )
        case TaskLog(run_id=run_id):
            # Logs stay on the bus. Only where to find them is kept.
            connection.execute(
                "INSERT INTO log_spans VALUES (?1, ?2, ?2) ON CONFLICT DO UPDATE SET last = ?2",
                (run_id, offset),
            )
        case Alert(workflow=workflow):
            subject = "late" if message.state == "late" else " ".join(message.triggers)
            connection.execute(
                "REPLACE INTO alerts VALUES (?, ?, ?)", (workflow, subject, _encode(message))
            )


def fold_deployment(
    connection: sqlite3.Connection, deployment: Deployment, definitions: Sequence[Definition]
) -> None:
    deployed = deployed_in(connection.execute("SELECT deployed FROM workflows"))
    project = project_in(
        connection.execute("SELECT project FROM projects WHERE name = ?", (deployment.project,))
    )
    refusal = catalog.refusal(deployment, definitions, project, deployed)
    connection.execute("REPLACE INTO deployments VALUES (?, ?)", (deployment.id, refusal))
    if refusal:
        return
    connection.execute(
        "REPLACE INTO projects VALUES (?, ?)",
        (deployment.project, _encode(Project(deployment.source))),
    )
    for name, after in catalog.changes(deployment, definitions, deployed).items():
        if after is None:
            connection.execute("DELETE FROM workflows WHERE name = ?", (name,))
            continue
        release = after.definition.release
        connection.execute("REPLACE INTO workflows VALUES (?, ?)", (name, _encode(after)))
        connection.execute(
            "REPLACE INTO releases VALUES (?, ?)", (release.version, _encode(release))
        )


def deployed_in(rows: Iterable[tuple[bytes]]) -> dict[str, Deployed]:
    return {each.definition.name: each for each in (decode_deployed(row) for (row,) in rows)}


def project_in(rows: Iterable[tuple[bytes]]) -> Project | None:
    return next((msgspec.json.decode(row, type=Project) for (row,) in rows), None)
