"""Audit records, and the name of the user that they and requests carry."""

import getpass
import os
import secrets
from contextvars import ContextVar
from datetime import UTC, datetime

from headrace_events.messages.operations import Action

# Whom the audit trail names, where that is not the user of this process.
acting_as = ContextVar[str | None]("acting_as", default=None)


def new_id() -> str:
    return secrets.token_hex(8)


def request_fields(workflow: str = "") -> tuple[str, str, str]:
    """The fields that every request starts with."""
    return new_id(), workflow, user()


def action(
    verb: str, subject: str, workflow: str | None = None, detail: str | None = None
) -> Action:
    return Action(
        new_id(), datetime.now(UTC), user(), verb, subject, workflow, detail and detail[:2000]
    )


def user() -> str:
    try:
        return acting_as.get() or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
