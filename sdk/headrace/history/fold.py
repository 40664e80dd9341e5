"""History's tables, and what each message does to them."""

import sqlite3
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from typing import TypeVar

import msgspec

from headrace_events.installation import catalog
from headrace_events.installation.catalog import Definition, Deployed, Project
from headrace_events.messages import asset_updates
from headrace_events.messages.base import Message
from headrace_events.messages.operations import Action, HistoryPruned
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import (
    Alert,
    AssetUpdate,
    DeadLetter,
    RunStatus,
    TaskLog,
    TaskStatus,
)
from headrace_events.messages.storage import Deployment
from headrace_events.messages.work import Event
from headrace_events.records import Delivery
from headrace_model.errors import BadValue
from headrace_model.states import RunState, TaskState

# Part of the file's name: after a change here, the cache is simply made anew.
LAYOUT = 9
# The verbs of actions whose subject is a project.
DEPLOY, FAILED_DEPLOY = "deploy", "failed deploy"
SCHEMA = """
CREATE TABLE IF NOT EXISTS positions (topic, number, offset, PRIMARY KEY (topic, number));
CREATE TABLE IF NOT EXISTS runs (
    id TEXT UNIQUE, workflow, state, logical_time, partition, backfill,
    requested_at, started_at, ended_at, first_offset, status, queued_at, tick, run_key,
    idle, idle_since, earlier_params
);
CREATE INDEX IF NOT EXISTS runs_by_time ON runs (requested_at);
CREATE INDEX IF NOT EXISTS runs_by_workflow ON runs (workflow, requested_at);
CREATE INDEX IF NOT EXISTS runs_by_backfill ON runs (backfill) WHERE backfill IS NOT NULL;
CREATE INDEX IF NOT EXISTS runs_by_key ON runs (run_key, requested_at) WHERE run_key IS NOT NULL;
CREATE INDEX IF NOT EXISTS failed_runs ON runs (workflow, backfill IS NULL, requested_at)
    WHERE state = 'failed';
CREATE INDEX IF NOT EXISTS started_ticks ON runs (workflow, tick)
    WHERE tick IS NOT NULL AND started_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS live_runs ON runs (state, workflow, queued_at, tick)
    WHERE state IN ('queued', 'running');
CREATE TABLE IF NOT EXISTS attempts (
    run_id, task, repairs, number, within, started_at, ended_at, first_offset, status,
    node, state, queued_at,
    UNIQUE (run_id, task, repairs, number)
);
CREATE INDEX IF NOT EXISTS attempts_by_scope ON attempts (run_id, node, state, within);
CREATE INDEX IF NOT EXISTS idle_attempts ON attempts (state) WHERE state IN ('waiting', 'queued');
CREATE TABLE IF NOT EXISTS log_spans (run_id PRIMARY KEY, first, last);
CREATE TABLE IF NOT EXISTS assets (name PRIMARY KEY, updates, updated_at, partition);
CREATE TABLE IF NOT EXISTS asset_records (
    number, offset, asset, time, partition, run_id, repeat_key, is_update,
    PRIMARY KEY (number, offset)
);
CREATE INDEX IF NOT EXISTS records_by_asset ON asset_records (asset, time);
CREATE INDEX IF NOT EXISTS records_by_key ON asset_records (repeat_key)
    WHERE repeat_key IS NOT NULL;
CREATE VIEW IF NOT EXISTS asset_updates AS SELECT * FROM asset_records WHERE is_update;
CREATE TABLE IF NOT EXISTS declarations (name PRIMARY KEY, declaration);
CREATE TABLE IF NOT EXISTS freshness (asset PRIMARY KEY, state, time, workflow, reason);
CREATE TABLE IF NOT EXISTS alerts (workflow, state, time, reason, run_id);
CREATE INDEX IF NOT EXISTS alerts_by_workflow ON alerts (workflow, time);
CREATE TABLE IF NOT EXISTS actions (verb, subject, workflow, action, id, time);
CREATE TABLE IF NOT EXISTS load_errors (project PRIMARY KEY, time, error);
CREATE TABLE IF NOT EXISTS prunings (before, by_retention, is_swept);
CREATE TABLE IF NOT EXISTS spared (run_id PRIMARY KEY);
CREATE VIEW IF NOT EXISTS pruned_runs AS SELECT id FROM runs
    WHERE ended_at < (SELECT max(before) FROM prunings) AND id NOT IN spared;
CREATE TABLE IF NOT EXISTS workflows (name PRIMARY KEY, deployed);
CREATE TABLE IF NOT EXISTS owners (workflow PRIMARY KEY, project, taken_at);
CREATE TABLE IF NOT EXISTS projects (name PRIMARY KEY, project);
CREATE TABLE IF NOT EXISTS releases (
    version PRIMARY KEY, release, git_commit, workflow, deployed_at, project, replaced_at
);
CREATE TABLE IF NOT EXISTS deployments (id PRIMARY KEY, refusal, time)
"""

_Status = TypeVar("_Status", RunStatus, TaskStatus)
_Statuses = tuple[int, list[_Status]]  # of one run or attempt, after the offset of the first
_QUEUED, _ACTIVE = (TaskState.QUEUED,), (TaskState.RUNNING, TaskState.WAITING)
_RUNNING = (RunState.RUNNING,)

_encode = msgspec.json.encode
_decode_events = msgspec.json.Decoder(list[Event]).decode
decode_deployed = msgspec.json.Decoder(Deployed).decode


def fold(
    connection: sqlite3.Connection,
    records: Iterable[tuple[Delivery, Message]],
    attached: Mapping[Payload, bytes],
) -> None:
    """`attached` has the payloads of the messages that have one.

    The statuses of one run or attempt are collected, so that its row is written once.
    """
    attempts: dict[tuple[str, str, int, int], _Statuses[TaskStatus]] = {}
    runs: dict[str, _Statuses[RunStatus]] = {}
    for delivery, message in records:
        if isinstance(message, TaskStatus):
            if message.starts_over:
                _fold_attempts(connection, attempts.values())
                attempts.clear()
                _forget_inner_attempts(connection, message)
            attempt = (message.run_id, message.task, message.repairs, message.attempts)
            attempts.setdefault(attempt, (delivery.offset, []))[1].append(message)
        elif isinstance(message, RunStatus):
            if (earlier := runs.get(message.run_id)) and earlier[1][-1].state.ended:  # a repair
                _fold_runs(connection, runs.values())
                runs.clear()
            runs.setdefault(message.run_id, (delivery.offset, []))[1].append(message)
        else:
            _fold_other(connection, delivery, message, attached)
    _fold_attempts(connection, attempts.values())
    _fold_runs(connection, runs.values())


def _fold_other(
    connection: sqlite3.Connection,
    delivery: Delivery,
    message: Message,
    attached: Mapping[Payload, bytes],
) -> None:
    match message:
        case TaskLog(run_id=run_id):
            # Logs stay on the bus. Only where to find them is kept.
            connection.execute(
                "INSERT INTO log_spans VALUES (?1, ?2, ?2) ON CONFLICT DO UPDATE SET last = ?2",
                (run_id, delivery.offset),
            )
        case AssetUpdate():
            with suppress(BadValue):  # then it is a dead letter, and no update
                _fold_update(connection, delivery, asset_updates.checked(message))
        case DeadLetter() if origin := asset_updates.refused_record(message):
            _fold_refused_update(connection, origin)
        case Alert(_, time, workflow, state, reason, run_id):
            row = (workflow, state, time.timestamp(), reason, run_id)
            connection.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?)", row)
            if state in ("stale", "fresh"):
                _fold_freshness(connection, message)
        case Action():
            _fold_action(connection, message)
        case HistoryPruned():
            _fold_pruning(connection, message, msgspec.json.decode(attached[message.kept]))
        case Deployment():
            definitions = catalog.decode_definitions(attached[message.definitions])
            _fold_deployment(connection, message, definitions)


def _fold_update(connection: sqlite3.Connection, delivery: Delivery, update: AssetUpdate) -> None:
    key, time = asset_updates.repeat_key(update), delivery.appended_at
    query = "SELECT 1 FROM asset_records WHERE repeat_key = ?"
    is_new = not (key and connection.execute(query, (key,)).fetchone())
    origin = (delivery.partition.number, delivery.offset)
    is_not_refused = connection.execute(
        "INSERT OR IGNORE INTO asset_records VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (*origin, update.asset, time, update.partition, update.run_id, key, is_new),
    ).rowcount
    if is_new and is_not_refused:
        connection.execute(
            "INSERT INTO assets VALUES (?1, 1, ?2, ?3) ON CONFLICT DO UPDATE SET "
            "updates = updates + 1, partition = iif(?2 < updated_at, partition, ?3), "
            "updated_at = max(updated_at, ?2)",
            (update.asset, time, update.partition),
        )


def _fold_refused_update(connection: sqlite3.Connection, origin: Sequence[object]) -> None:
    """An empty row takes the record's place. If it was counted already, its asset is recounted."""
    query = "SELECT asset, repeat_key FROM asset_updates WHERE number = ? AND offset = ?"
    counted = connection.execute(query, origin).fetchall()
    connection.execute("REPLACE INTO asset_records (number, offset) VALUES (?, ?)", origin)
    for asset, key in counted:
        connection.execute(
            "UPDATE asset_records SET is_update = 1 "
            "WHERE rowid = (SELECT min(rowid) FROM asset_records WHERE repeat_key = ?)",
            (key,),
        )
        connection.execute("DELETE FROM assets WHERE name = ?", (asset,))
        connection.execute(
            "INSERT INTO assets SELECT asset, count(*) OVER (), time, partition FROM asset_records "
            "WHERE asset = ? AND is_update ORDER BY time DESC, rowid DESC LIMIT 1",
            (asset,),
        )


def _fold_freshness(connection: sqlite3.Connection, alert: Alert) -> None:
    """An asset's alerts may name different workflows, and so be read in any order."""
    for source in alert.triggers:
        connection.execute(
            "INSERT INTO freshness VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE "
            "SET state = ?2, time = ?3, workflow = ?4, reason = ?5 WHERE time <= ?3",
            (
                source.removeprefix("asset "),
                alert.state,
                alert.time.timestamp(),
                alert.workflow,
                alert.reason,
            ),
        )


def _fold_action(connection: sqlite3.Connection, action: Action) -> None:
    time = action.time.timestamp()
    connection.execute(
        "INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?)",
        (action.verb, action.subject, action.workflow, _encode(action), action.id, time),
    )
    if action.verb == DEPLOY:
        connection.execute("DELETE FROM load_errors WHERE project = ?", (action.subject,))
    elif action.verb == FAILED_DEPLOY:
        row = (action.subject, time, action.detail)
        connection.execute("REPLACE INTO load_errors VALUES (?, ?, ?)", row)


def _forget_inner_attempts(connection: sqlite3.Connection, status: TaskStatus) -> None:
    connection.execute(
        "DELETE FROM attempts WHERE run_id = ?1 AND substr(within, 1, length(?2)) = ?2",
        (status.run_id, _path((*status.within, status.task))),
    )


def _path(names: Sequence[str]) -> str:
    return "/".join(names) + "/" if names else ""


def _fold_attempts(
    connection: sqlite3.Connection, attempts: Iterable[_Statuses[TaskStatus]]
) -> None:
    connection.executemany(
        "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT DO UPDATE SET state = excluded.state, "
        "queued_at = coalesce(queued_at, excluded.queued_at), "
        "started_at = coalesce(started_at, excluded.started_at), "
        "ended_at = excluded.ended_at, status = excluded.status",
        starmap(_attempt_row, attempts),
    )


def _attempt_row(offset: int, statuses: Sequence[TaskStatus]) -> tuple[object, ...]:
    first, last = statuses[0], statuses[-1]
    return (
        *(first.run_id, first.task, first.repairs, first.attempts, _path(first.within)),
        _first_time(statuses, _ACTIVE),
        last.time.timestamp() if last.state.ended else None,
        *(offset, _encode(last), first.node, last.state.value, _first_time(statuses, _QUEUED)),
    )


def _fold_runs(connection: sqlite3.Connection, runs: Iterable[_Statuses[RunStatus]]) -> None:
    """A row that has ended gets another status only when the run is repaired."""
    idle_since = "iif(started_at IS NULL, NULL, ifnull(ended_at, idle_since))"
    idle_until = "ifnull(excluded.started_at, excluded.ended_at)"
    old_pass = "CAST(status AS TEXT)"
    connection.executemany(
        "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, NULL, '{}') "
        "ON CONFLICT DO UPDATE SET tick = excluded.tick, logical_time = excluded.logical_time, "
        "queued_at = iif(ended_at IS NULL, queued_at, excluded.queued_at), "  # anew in a repair
        f"idle = idle + ifnull({idle_until} - {idle_since}, 0), "
        f"idle_since = iif({idle_until} IS NULL, {idle_since}, NULL), "
        "earlier_params = iif(ended_at IS NULL, earlier_params, json_set(earlier_params, "
        f"'$.' || json_extract({old_pass}, '$.repairs'), json_extract({old_pass}, '$.params'))), "
        "state = excluded.state, started_at = coalesce(started_at, excluded.started_at), "
        "ended_at = excluded.ended_at, status = excluded.status",
        starmap(_run_row, runs),
    )


def _run_row(offset: int, statuses: Sequence[RunStatus]) -> tuple[object, ...]:
    first, last, time = statuses[0], statuses[-1], statuses[0].time.timestamp()
    return (
        *(first.run_id, first.workflow, last.state.value, last.logical_time.timestamp()),
        *(first.partition, first.backfill, time, _first_time(statuses, _RUNNING)),
        last.time.timestamp() if last.state.ended else None,
        *(offset, _encode(last), time, _tick_of(last), first.key),
    )


def _first_time(statuses: Sequence[RunStatus | TaskStatus], states: Container[str]) -> float | None:
    for each in statuses:
        if each.state in states:
            return each.time.timestamp()
    return None


def _tick_of(status: RunStatus) -> float | None:
    """When its schedule asked for the run. A backfill or a repair is not the schedule's doing."""
    if status.backfill or status.repairs or '"cron"' not in (status.events or ""):
        return None
    events = _decode_events(status.events or "[]")
    return max((each.time.timestamp() for each in events if each.kind == "cron"), default=None)


def _fold_pruning(connection: sqlite3.Connection, pruned: HistoryPruned, spared: list[str]) -> None:
    """It only hides runs, and `sweeping` deletes them. The rule stays, as the bus may still hold
    records of these runs that are read later."""
    before = pruned.before.timestamp()
    connection.execute(
        "DELETE FROM spared WHERE NOT EXISTS (SELECT 1 FROM prunings WHERE before > ?1) "
        "OR EXISTS (SELECT 1 FROM runs WHERE id = run_id AND ended_at < ?1)",
        (before,),
    )
    connection.executemany("REPLACE INTO spared VALUES (?)", zip(spared))
    row = (before, pruned.by_retention)
    connection.execute("DELETE FROM prunings WHERE before <= ? AND by_retention <= ?", row)
    connection.execute("INSERT INTO prunings VALUES (?, ?, 0)", row)


def _fold_deployment(
    connection: sqlite3.Connection, deployment: Deployment, definitions: Sequence[Definition]
) -> None:
    deployed = deployed_in(connection.execute("SELECT deployed FROM workflows"))
    project = project_in(
        connection.execute("SELECT project FROM projects WHERE name = ?", (deployment.project,))
    )
    refusal = catalog.refusal(deployment, definitions, project, deployed)
    connection.execute(
        "REPLACE INTO deployments VALUES (?, ?, ?)",
        (deployment.id, refusal, deployment.time.timestamp()),
    )
    if refusal:
        return
    connection.execute(
        "REPLACE INTO projects VALUES (?, ?)",
        (deployment.project, _encode(Project(deployment.source))),
    )
    time, commit, owner = deployment.time.timestamp(), deployment.commit, deployment.project
    for name, after in catalog.changes(deployment, definitions, deployed).items():
        if after is None:
            connection.execute("DELETE FROM workflows WHERE name = ?", (name,))
            continue
        connection.execute("REPLACE INTO workflows VALUES (?, ?)", (name, _encode(after)))
        # It stays when the workflow is removed, as its history does.
        connection.execute(
            "INSERT INTO owners VALUES (?1, ?2, NULL) "
            "ON CONFLICT DO UPDATE SET project = ?2, taken_at = ?3 WHERE project != ?2",
            (name, after.project, time),
        )
    deployed = deployed_in(connection.execute("SELECT deployed FROM workflows"))
    connection.execute("DELETE FROM declarations")
    connection.executemany(
        "INSERT INTO declarations VALUES (?, ?)",
        [(name, _encode(each)) for name, each in catalog.declarations(deployed.values()).items()],
    )
    connection.execute(
        "UPDATE releases SET replaced_at = ? WHERE project = ? AND replaced_at IS NULL",
        (time, owner),
    )
    connection.executemany(
        "INSERT INTO releases VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL) "
        "ON CONFLICT DO UPDATE SET release = ?2, git_commit = ?3, project = ?6, replaced_at = NULL",
        [
            (it.release.version, _encode(it.release), its_commit, it.name, time, owner)
            for it in definitions
            for its_commit in [commit if it.commit is msgspec.UNSET else it.commit]
        ],
    )


def deployed_in(rows: Iterable[tuple[bytes]]) -> dict[str, Deployed]:
    return {each.definition.name: each for each in (decode_deployed(row) for (row,) in rows)}


def project_in(rows: Iterable[tuple[bytes]]) -> Project | None:
    return next((msgspec.json.decode(row, type=Project) for (row,) in rows), None)
