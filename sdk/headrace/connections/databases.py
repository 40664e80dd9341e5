"""From a database's URL to an SQLAlchemy engine."""

from pathlib import Path
from typing import Any

from headrace.extras import importing
from headrace_model.errors import UsageError

_PSYCOPG_SCHEMES = ("postgres", "postgresql", "postgresql+psycopg")
# Without these, a server that vanishes from the network is waited on for hours.
_POSTGRES_DEFAULTS = {
    "application_name": "headrace",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


def parse_url(url_or_path: str) -> Any:
    """An absolute path is an SQLite file."""
    with importing(_extra_for(url_or_path.partition("://")[0])):
        from sqlalchemy import URL, make_url
        from sqlalchemy.exc import ArgumentError

    if Path(url_or_path).is_absolute():
        return URL.create("sqlite", database=url_or_path)
    try:
        url = make_url(url_or_path)
    except (ArgumentError, ValueError):  # whose text may quote a part of the password
        url = None
    if url is None or "@" in (url.host or ""):
        raise UsageError(
            "The database's URL must look like postgresql://user:password@host:5432/name, "
            "with any @ in the password written as %40."
        )
    if url.drivername in _PSYCOPG_SCHEMES:
        return url.set(drivername="postgresql+psycopg", query=_POSTGRES_DEFAULTS | dict(url.query))
    return url


def open_engine(url: Any, **options: Any) -> Any:
    """It connects only on use."""
    with importing(_extra_for(url.drivername)):
        import sqlalchemy

        if url.drivername not in _PSYCOPG_SCHEMES:
            _require_driver(url)
        return sqlalchemy.create_engine(url, **options)


def _extra_for(scheme: str) -> str:
    return "postgres" if scheme in _PSYCOPG_SCHEMES else "duckdb" if scheme == "duckdb" else "sql"


def _require_driver(url: Any) -> None:
    """No extra covers the drivers of other databases."""
    from sqlalchemy.exc import NoSuchModuleError

    try:
        url.get_dialect().import_dbapi()
    except (ImportError, NoSuchModuleError) as error:
        raise UsageError(
            f"Install SQLAlchemy's driver for {url.drivername}:// where this runs ({error})."
        ) from None
