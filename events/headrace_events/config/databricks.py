"""Only for Databricks: the `[databricks]` settings, which map a workspace to local resources."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from headrace_model.errors import UsageError, suggest
from headrace_model.limits import MIB

BUNDLE_NAMES = ("databricks.yml", "databricks.yaml")
VARIABLE_PREFIX = "BUNDLE_VAR_"
_ASSET_BUNDLE_KEYS = {"bundle", "resources", "targets", "include"}


class TableLocation(Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of a TableUpdate."""

    location: str | None = None
    query: str | None = None
    identifier: str | None = None
    secret: str | None = None


class DatabricksSettings(Struct, frozen=True):
    target: str | None = None
    email: str | None = None
    catalog: str | None = None  # the folder of the tables that Spark saves
    variables: dict[str, str] = {}
    workspace: dict[str, str] = {}
    paths: dict[str, str] = {}
    tables: dict[str, TableLocation] = {}
    warehouses: dict[str, str] = {}
    pipelines: dict[str, str] = {}
    jobs: dict[str, str] = {}
    destinations: dict[str, str] = {}
    flagged: tuple[str, ...] = ()  # not a setting: the variables that were given with --var
    is_given: bool = False  # not a setting: whether there is such a table, if only an empty one


def holds_bundle(folder: Path) -> bool:
    return any((folder / name).is_file() for name in BUNDLE_NAMES)


def may_have_targets(folder: Path) -> bool:
    """Whether an asset bundle is there, under its usual name or another."""
    for file in folder.glob("*.y*ml"):
        with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as opened:
            keys = set(re.findall(r"^(\w+):", opened.read(MIB), re.MULTILINE))
            leads_to_targets = keys & {"targets", "include"}
            if leads_to_targets and len(keys & _ASSET_BUNDLE_KEYS) > 1:
                return True
    return False


def checked_table(table: object, folder: Path, where: str) -> dict[str, Any]:
    """Its paths are relative to `folder`. No error shows a value, which may be a credential."""
    known = set(DatabricksSettings.__struct_fields__) - {"flagged", "is_given"}
    if not isinstance(table, dict):
        raise UsageError(f"{where} is a table of settings, as in [databricks.paths].")
    checked: dict[str, Any] = {"is_given": True}
    for name, given in table.items():
        if name not in known:
            raise UsageError(f"{where}.{name} is not a setting. {suggest(name, known)}")
        if name in ("target", "email"):
            checked[name] = _text(given, f"{where}.{name}")
        elif name == "catalog":
            if "://" in (path := _text(given, f"{where}.{name}")):
                raise UsageError(f"{where}.{name} must be a folder, not a URL.")
            checked[name] = _resolved(folder, path)
        elif isinstance(given, dict):
            checked[name] = {
                key: _entry(name, value, folder, f"{where}.{name}.{key}")
                for key, value in given.items()
            }
        else:
            raise UsageError(f"{where}.{name} is a table, as in [databricks.{name}].")
    return checked


def combined(*tables: dict[str, Any]) -> DatabricksSettings:
    """Later ones win, entry by entry."""
    values: dict[str, Any] = {}
    for name, value in (item for table in tables for item in table.items()):
        values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    return DatabricksSettings(**values)


def _entry(table: str, value: object, folder: Path, where: str) -> Any:
    if table == "tables":
        has_fields = isinstance(value, dict) and value.keys() & TableLocation.__struct_fields__
        try:
            found = msgspec.convert(
                value if has_fields else {"location": _text(value, where)}, TableLocation
            )
        except msgspec.ValidationError as error:
            raise UsageError(f"{where} is not a table's place: {error}.") from None
        location = found.location and _resolved(folder, found.location)
        return msgspec.structs.replace(found, location=location)
    text = _text(value, where)
    if table == "warehouses" and "://" in text:
        raise UsageError(f"{where} must be the name of a secret that holds the URL, not the URL.")
    return _resolved(folder, text) if table == "paths" else text


def _text(value: object, where: str) -> str:
    if isinstance(value, dict):
        raise UsageError(f'{where} must be text. Put a name with dots in quotes: "a.b.c" = "..."')
    if not isinstance(value, str | int):
        raise UsageError(f"{where} must be text. Put it in quotes.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _resolved(folder: Path, location: str) -> str:
    return location if "://" in location else str(folder / Path(location).expanduser())
