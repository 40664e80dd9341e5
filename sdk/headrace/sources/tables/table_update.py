"""The TableUpdate trigger."""

import os
import re
from datetime import timedelta

from headrace.authoring.triggers import Trigger, locate
from headrace.extending import checks
from headrace_model import triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.formula import only

_SQLITE_URL = re.compile(r"sqlite(\+\w+)?://")
_DATABASE_URL = re.compile(r"(sqlite|postgres|postgresql|mysql|mariadb|mssql|oracle)(\+\w+)?://")
_STORE_URL = re.compile(r"(s3a?|gs|gcs|az|abfss?|hdfs|sftp)://")
_PASSWORD_PARAMETER = re.compile(
    r"://.*[?&;].*(password|passwd|pwd|token|secret|api_?key)(=|%3d)", re.IGNORECASE
)
_EXAMPLE_QUERY = "select count(*), max(id) from orders"
_SHORTEST_POLL = timedelta(milliseconds=50)


class TableUpdate(Trigger):
    """Fires when a table's data changes.

    A path or URL alone is the folder of a Delta or Iceberg table. With `identifier` it is an
    Iceberg catalog, and with `query`, which selects a watermark, an SQL database.
    """

    def __init__(
        self,
        path_or_url: str | os.PathLike[str] | None = None,
        *,
        query: str | None = None,
        identifier: str | None = None,
        secret: str | None = None,
        poll: Duration = "1s",
        quiet: Duration = 0,
        min_interval: Duration = 0,
    ) -> None:
        if isinstance(path_or_url, os.PathLike):
            path_or_url = os.fspath(path_or_url)
        checks.checked({"secret": secret}, {"secret": checks.optional(checks.secret_name)})
        given = _text("location", path_or_url)
        source = triggers.Table(
            location=_locate(given) if given else None,
            query=_text("query", query),
            identifier=_text("identifier", identifier),
            secret=secret,
            poll=parse_duration(poll),
            quiet=parse_duration(quiet),
            min_interval=parse_duration(min_interval),
        )
        if mistake := _mistake(source, given or ""):
            raise DefinitionError(mistake)
        super().__init__(only(source))


def _text(option: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip():
        raise DefinitionError(f"TableUpdate's {option} must be some text, not {value!r}.")
    return value.strip()


def _locate(given: str) -> str:
    """An SQLite URL becomes the path of its file, so that it is resolved like any other."""
    if _PASSWORD_PARAMETER.search(given):
        raise DefinitionError(
            "A password in a URL would be stored on the bus for all its readers. "
            "Put the whole URL in a secret, and name that with secret=..."
        )
    if not (scheme := _SQLITE_URL.match(given)):
        return locate(given)
    host, _, path = given[scheme.end() :].partition("/")
    if host or path in ("", ":memory:") or "?" in path:
        raise DefinitionError(
            f"{given!r} must name a file and no more: sqlite:///relative.db, "
            "sqlite:////absolute.db or a plain path."
        )
    return locate(path)


def _mistake(table: triggers.Table, given: str) -> str | None:
    if table.poll < _SHORTEST_POLL:
        return "TableUpdate's poll must be at least 50ms."
    if table.query and table.identifier:
        return "Give query= for an SQL table or identifier= for an Iceberg table, not both."
    if table.query:
        return _sql_mistake(table, given)
    if table.identifier:
        return _catalog_mistake(table, given)
    return _folder_mistake(table, given)


def _sql_mistake(table: triggers.Table, given: str) -> str | None:
    if bool(table.location) == bool(table.secret):
        return (
            "With query=, give the database in one way: as its URL, "
            "or as secret=, the name of a secret that holds the whole URL."
        )
    if _STORE_URL.match(given):
        return f"query= needs a database, not {given!r}. Leave it out for Delta or Iceberg."
    if len((table.query or "").split()) < 2:
        return f"query= must be SQL that selects a watermark, such as {_EXAMPLE_QUERY!r}."
    return None


def _catalog_mistake(table: triggers.Table, given: str) -> str | None:
    if not table.location and not table.secret:
        return "identifier= needs its Iceberg catalog: a URL, or a secret= that holds its options."
    if _STORE_URL.match(given):
        return f"identifier= needs a catalog, not {given!r}. Leave it out for a table's folder."
    if "." not in (table.identifier or "").strip("."):
        return f"The identifier {table.identifier!r} needs its namespace, as in 'sales.orders'."
    return None


def _folder_mistake(table: triggers.Table, given: str) -> str | None:
    if not table.location:
        return (
            "TableUpdate needs the path or URL of a Delta or Iceberg table, "
            "or a database with query=, or an Iceberg catalog with identifier=."
        )
    if _DATABASE_URL.match(given) or given.endswith((".sqlite", ".sqlite3", ".db")):
        return (
            f"{given!r} is a database. Add query={_EXAMPLE_QUERY!r}, "
            "or, if it is an Iceberg catalog, identifier='sales.orders'."
        )
    if table.secret and "://" not in table.location:
        return "A table in a local folder takes no secret=."
    return None
