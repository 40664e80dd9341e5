"""Errors that are the user's to fix. Each message names the cause and, where it can, the fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class HeadraceError(Exception):
    """The base of every error that Headrace reports without a traceback."""


class UsageError(HeadraceError):
    """A request that cannot be carried out as given. Nothing was changed."""


class DefinitionError(UsageError):
    """A workflow that cannot work as written. `where` is `file:line`, when known."""

    def __init__(self, message: str, where: str | None = None) -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.where = where


class BadValue(UsageError):
    """Data that is not JSON, is past a limit, or lacks the part that was asked for."""


class NotFound(UsageError):
    """There is no such workflow, run or task, or none that the caller may see."""


class Forbidden(UsageError):
    """The token's role or project does not allow this."""


class Unreachable(HeadraceError):
    """The bus or the services cannot be reached."""


class NoInstallation(Unreachable):
    """Nothing has been deployed or served here."""


class NewerFormat(HeadraceError):
    """Data that a later version of Headrace wrote. It is left untouched."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists some."""
    choices = sorted(map(str, known))
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not choices:
        return "There are none."
    return f"Choose from: {listed(choices, 40)}."


def listed(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
