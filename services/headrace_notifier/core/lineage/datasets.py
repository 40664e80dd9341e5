"""OpenLineage's names for files, tables and topics. No name keeps a URL's login or query."""

import re

from msgspec import Struct

_URL = re.compile(r"([a-zA-Z][\w+.-]*)://(.*)", re.DOTALL)
# Strict, because in a URL that can be read in two ways, a part of a password may pass for the host.
_DATABASE_URL = re.compile(
    r"(?P<scheme>[a-z0-9]+)(\+\w+)?://([^@?]*@)?(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\])"
    r"(:(?P<port>[0-9]+))?(/(?P<path>[\w./ $-]*))?(\?[^@]*)?"
)
_PART_OF_NAME = re.compile(r'"([^"]*)"|([^.]+)')
_SCHEMES = {
    "postgresql": "postgres",
    "mariadb": "mysql",
    "s3a": "s3",
    "s3n": "s3",
    "gcs": "gs",
    "abfs": "abfss",
}
_BUCKETS = ("s3", "gs", "az", "abfss", "wasbs", "kafka")  # their names start with no slash
_CONTAINER_AT_ACCOUNT = re.compile(r"[a-z0-9-]+@[\w.-]+")
_PORTS = {"postgres": 5432, "mysql": 3306, "mssql": 1433, "oracle": 1521, "redshift": 5439}
_DEFAULT_SCHEMAS = {"postgres": "public", "redshift": "public", "mssql": "dbo"}
_DATABASES = {*_PORTS, "trino", "snowflake"}


class Dataset(Struct, frozen=True, array_like=True, omit_defaults=True):
    namespace: str
    name: str
    # The secret with the URL of a table's database. The sender reads it, so that it is not stored.
    connection: str | None = None


def of_asset(name: str, namespace: str) -> Dataset:
    is_location = name.startswith("/") or _URL.fullmatch(name)
    return at_location(name) if is_location else Dataset(namespace, name)


def of_topic(name: str, servers: str | None, namespace: str) -> Dataset:
    """With no servers, it is a topic of the embedded bus."""
    if not servers:
        return Dataset(namespace, f"topic:{name}")
    return Dataset(f"kafka://{servers.rpartition('://')[2].split(',')[0].strip()}", name)


def at_location(location: str) -> Dataset:
    """`location` is a URL or an absolute path."""
    if not (url := _URL.fullmatch(location)):
        return Dataset("file", location.rstrip("/") or "/")
    scheme = _scheme(url[1])
    if scheme in _DATABASES and (database := _database(location)):  # as Airflow names a table
        return Dataset(database[0], ".".join(database[1]) or "/")
    # Some drivers take their options after a semicolon.
    host, path = _host_and_path(scheme, url[2])
    path = path.partition(";")[0] if scheme in _DATABASES else path
    if scheme == "file" and not host:
        return Dataset("file", f"/{path}")
    return Dataset(f"{scheme}://{host}", (path or "/") if scheme in _BUCKETS else f"/{path}")


def in_connection(secret: str, table: str) -> Dataset:
    return Dataset(f"connection://{secret}", table, secret)


def in_catalog(location: str, identifier: str) -> Dataset:
    """`location` is that of an Iceberg catalog, or of a database in a file."""
    if location.startswith("/"):
        return Dataset(f"sqlite://{location}", unquoted(identifier))
    server, path = (catalog := at_location(location)).namespace, catalog.name.strip("/")
    return Dataset(f"{server}/{path}".rstrip("/"), unquoted(identifier))


def in_database(url: str, table: str) -> Dataset | None:
    """`table` is as in SQL. None if the URL does not plainly name a server."""
    if not (database := _database(url)):
        return None
    namespace, around = database
    scheme = namespace.partition(":")[0]
    if len(around) == 1 and scheme in _DEFAULT_SCHEMAS:
        around.append(_DEFAULT_SCHEMAS[scheme])
    parts = [quoted or _folded(plain, scheme) for quoted, plain in _PART_OF_NAME.findall(table)]
    if scheme == "oracle":  # the URL has the service, and no schema
        return Dataset(namespace, ".".join([*around, *parts]))
    missing = max(len(around) + 1 - len(parts), 0)
    return Dataset(namespace, ".".join([*around[:missing], *parts]))


def unquoted(table: str) -> str:
    return table.replace('"', "")


def _folded(name: str, scheme: str) -> str:
    """As the database stores a name that has no quotes."""
    if scheme in ("snowflake", "oracle"):
        return name.upper()
    return name.lower() if scheme in ("postgres", "redshift", "trino") else name


def _database(url: str) -> tuple[str, list[str]] | None:
    """Its namespace, and the parts of its path."""
    if not (found := _DATABASE_URL.fullmatch(url.strip())):
        return None
    scheme = _scheme(found["scheme"])
    port = found["port"] or _PORTS.get(scheme)
    namespace = f"{scheme}://{found['host'].lower()}" + (f":{port}" if port else "")
    return namespace, [part for part in (found["path"] or "").split("/") if part]


def _scheme(written: str) -> str:
    scheme = written.lower().partition("+")[0]
    return _SCHEMES.get(scheme, scheme)


def _host_and_path(scheme: str, rest: str) -> tuple[str, str]:
    authority = re.split("[/?#]", rest)[0]
    if not (scheme in ("abfss", "wasbs") and _CONTAINER_AT_ACCOUNT.fullmatch(authority)):
        host = authority.rpartition("@")[2]
        is_cut_password = re.fullmatch(r"[^\[:]*:.*[^0-9].*", host)  # by a slash in it, say
        rest = rest.rpartition("@")[2] if is_cut_password else host + rest[len(authority) :]
    host, _, path = rest.partition("?")[0].partition("/")
    return host.partition(";")[0], path.rstrip("/")
