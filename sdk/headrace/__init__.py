"""Headrace: an event-driven workflow orchestrator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.authoring.groups import group
from headrace.authoring.run_if import failed, skipped, succeeded
from headrace.authoring.task_options import Pool
from headrace.authoring.tasks import branch, sensor, task
from headrace.authoring.triggers import Asset, Continuous, Cron, Every, RunFinished, Topic, Webhook
from headrace.authoring.waiting_nodes import (
    approval,
    run_workflow,
    sleep,
    wait_for_event,
    wait_for_run,
)
from headrace.authoring.workflows import workflow
from headrace.execution.context import Context, Fail, Retry, Skip, context
from headrace.sources.files.file_arrival import FileArrival
from headrace.sources.tables.table_update import TableUpdate
from headrace_model.errors import DefinitionError, HeadraceError, Unreachable, UsageError

if TYPE_CHECKING:
    from headrace.client.async_client import AsyncClient
    from headrace.client.blocking_client import Client
    from headrace.kinds.condition import condition
    from headrace.kinds.container import container
    from headrace.kinds.dbt.task import dbt
    from headrace.kinds.email import send_email
    from headrace.kinds.empty import empty
    from headrace.kinds.files.copy import copy_file
    from headrace.kinds.files.sensor import wait_for_file
    from headrace.kinds.http.request import http
    from headrace.kinds.http.sensor import wait_for_http
    from headrace.kinds.scripts.jar import jar
    from headrace.kinds.scripts.notebook import notebook
    from headrace.kinds.scripts.script import script
    from headrace.kinds.scripts.wheel import wheel
    from headrace.kinds.shell import shell
    from headrace.kinds.sql.sensor import wait_for_sql
    from headrace.kinds.sql.task import sql
    from headrace_events.backups.summary import Backup

__all__ = [
    "Asset",
    "AsyncClient",
    "Backup",
    "Client",
    "Context",
    "Continuous",
    "Cron",
    "DefinitionError",
    "Every",
    "Fail",
    "FileArrival",
    "HeadraceError",
    "Pool",
    "Retry",
    "RunFinished",
    "Skip",
    "TableUpdate",
    "Topic",
    "Unreachable",
    "UsageError",
    "Webhook",
    "approval",
    "branch",
    "condition",
    "container",
    "context",
    "copy_file",
    "dbt",
    "empty",
    "failed",
    "group",
    "http",
    "jar",
    "notebook",
    "run_workflow",
    "script",
    "send_email",
    "sensor",
    "shell",
    "skipped",
    "sleep",
    "sql",
    "succeeded",
    "task",
    "wait_for_event",
    "wait_for_file",
    "wait_for_http",
    "wait_for_run",
    "wait_for_sql",
    "wheel",
    "workflow",
]

# Imported on first use. Every worker imports this package, and needs few of their libraries.
_LAZY = {
    "AsyncClient": "headrace.client.async_client",
    "Backup": "headrace_events.backups.summary",
    "Client": "headrace.client.blocking_client",
    "condition": "headrace.kinds.condition",
    "container": "headrace.kinds.container",
    "copy_file": "headrace.kinds.files.copy",
    "dbt": "headrace.kinds.dbt.task",
    "empty": "headrace.kinds.empty",
    "http": "headrace.kinds.http.request",
    "jar": "headrace.kinds.scripts.jar",
    "notebook": "headrace.kinds.scripts.notebook",
    "script": "headrace.kinds.scripts.script",
    "send_email": "headrace.kinds.email",
    "shell": "headrace.kinds.shell",
    "sql": "headrace.kinds.sql.task",
    "wait_for_file": "headrace.kinds.files.sensor",
    "wait_for_http": "headrace.kinds.http.sensor",
    "wait_for_sql": "headrace.kinds.sql.sensor",
    "wheel": "headrace.kinds.scripts.wheel",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY:
            return getattr(import_module(_LAZY[name]), name)
        if name == "testing":
            return import_module("headrace.testing")
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]
