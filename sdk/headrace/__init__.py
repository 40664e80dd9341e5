"""Headrace: an event-driven workflow orchestrator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.authoring.groups import group
from headrace.authoring.nodes import (
    approval,
    condition,
    empty,
    run_workflow,
    shell,
    sleep,
    wait_for_run,
)
from headrace.authoring.programs import container, dbt
from headrace.authoring.queries import sql, wait_for_sql
from headrace.authoring.run_if import failed, skipped, succeeded
from headrace.authoring.scripts import jar, notebook, script, wheel
from headrace.authoring.task_options import Pool
from headrace.authoring.tasks import branch, sensor, task
from headrace.authoring.transfers import copy_file, http, send_email, wait_for_file, wait_for_http
from headrace.authoring.triggers import Asset, Continuous, Cron, Every, RunFinished
from headrace.authoring.workflows import workflow
from headrace.execution.context import Context, Fail, Retry, Skip, context
from headrace.sources.files.file_arrival import FileArrival
from headrace.sources.tables.table_update import TableUpdate
from headrace_model.errors import DefinitionError, HeadraceError, Unreachable, UsageError

if TYPE_CHECKING:
    from headrace.client.async_client import AsyncClient
    from headrace.client.blocking_client import Client

__all__ = [
    "Asset",
    "AsyncClient",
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
    "Unreachable",
    "UsageError",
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
    "wait_for_file",
    "wait_for_http",
    "wait_for_run",
    "wait_for_sql",
    "wheel",
    "workflow",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Every worker imports this package, and few need what the clients bring along.
        if name == "AsyncClient":
            from headrace.client.async_client import AsyncClient

            return AsyncClient
        if name == "Client":
            from headrace.client.blocking_client import Client

            return Client
        if name == "testing":
            return import_module("headrace.testing")
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")
