"""Settings: flags, then HEADRACE_* variables, then headrace.toml."""

import os
import re
import tomllib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from headrace_events import databricks_settings
from headrace_events.databricks_settings import DatabricksSettings
from headrace_model.durations import parse_duration
from headrace_model.errors import UsageError, suggest

FILE_NAME = "headrace.toml"
_PREFIX = "HEADRACE_"
_VARIABLE_PREFIX = "HEADRACE_VAR_"
_LISTS = ("include", "queues", "console_hosts")
_PATHS = (
    *("bus", "cache_dir", "secrets_dir"),
    *("kafka_ca_file", "kafka_cert_file", "kafka_key_file", "kafka_password_file"),
)
_PASSWORDS = ("kafka_password", "token", "url")  # a sign-in link is a URL
_OF_THE_PROJECT = ("project", "include", "requirements", "databricks")


class Password(str):
    """Text that no `repr` shows, be it of the settings or of a traceback's variables."""

    def __repr__(self) -> str:
        return "'***'"


class Settings(Struct, frozen=True, kw_only=True):
    target: str | None = None
    bus: str = ".headrace"
    namespace: str = "headrace"
    url: str | None = None
    token: str | None = None
    console_hosts: tuple[str, ...] = ()
    partitions: Annotated[int, Meta(ge=1, le=1024)] | None = None
    replicas: Annotated[int, Meta(ge=1, le=32767)] | None = None
    kafka_tls: bool | None = None
    kafka_ca_file: str | None = None
    kafka_cert_file: str | None = None
    kafka_key_file: str | None = None
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    kafka_username: str | None = None
    kafka_password: str | None = None
    kafka_password_file: str | None = None
    cache_dir: str | None = None
    secrets_dir: str | None = None
    lease: timedelta = timedelta(seconds=30)
    status_format: Literal["avro", "json"] = "avro"
    project: str | None = None
    include: tuple[str, ...] = ()
    requirements: tuple[str, ...] | str = ()
    slots: Annotated[int, Meta(ge=1, le=1024)] = field(
        default_factory=lambda: max(4, os.cpu_count() or 1)
    )
    queues: tuple[str, ...] = ()
    variables: dict[str, Any] = {}
    databricks: DatabricksSettings = DatabricksSettings()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"

    def __post_init__(self) -> None:
        for name in _PASSWORDS:
            if value := getattr(self, name):
                msgspec.structs.force_setattr(self, name, Password(value))

    def or_queues(self, *usual: str) -> "Settings":
        return self if self.queues else msgspec.structs.replace(self, queues=usual)


def load_settings(
    project: Path | None = None,
    bundle_variables: Mapping[str, str] | None = None,
    /,
    **flags: object,
) -> Settings:
    """`project` is the folder of the workflows, where a command has one. None flags are unset."""
    given = {
        name: _checked(name, value, f"--{name.replace('_', '-')}")
        for name, value in flags.items()
        if value is not None
    }
    beside_code = _from_file(project / FILE_NAME) if project else {}
    in_files = beside_code | _from_file(Path(FILE_NAME))
    in_files |= {name: beside_code[name] for name in _OF_THE_PROJECT if name in beside_code}
    targets, ambient = in_files.pop("targets", {}), _from_environment(os.environ)
    target = (in_files | ambient | given).get("target")
    # Where this file has targets, one that it lacks could mean the wrong installation.
    is_unknown = target is not None and target not in targets
    if is_unknown and (targets or not databricks_settings.may_have_targets(project or Path())):
        raise UsageError(f"{FILE_NAME} has no [targets.{target}]. {suggest(str(target), targets)}")
    of_target = targets.get(target, {})
    # A target named by a flag is as good as its settings given as flags.
    middle = (ambient, of_target) if "target" in given else (of_target, ambient)
    if {"bus", "url"} <= given.keys():
        raise UsageError("Give either a bus or a console's URL, not both.")
    values: dict[str, Any] = {}
    for layer in (in_files, *middle, given):
        # A bus and a URL are two ways to name the installation, so either overrides the other.
        values |= ({"url": None} if "bus" in layer else {}) | layer
    values["variables"] = in_files.get("variables", {}) | of_target.get("variables", {})
    variables = {name.lower(): value for name, value in values.get("variables", {}).items()}
    values["variables"] = variables | {
        name.lower(): value for name, value in _in_environment(_VARIABLE_PREFIX).items()
    }
    values["databricks"] = databricks_settings.combined(
        in_files.get("databricks", {}),
        of_target.get("databricks", {}),
        {"variables": _in_environment(databricks_settings.VARIABLE_PREFIX)},
        {"variables": dict(bundle_variables or {}), "flagged": tuple(bundle_variables or ())},
    )
    return Settings(**values)


def _in_environment(prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix): os.environ[name]
        for name in os.environ
        if name.startswith(prefix)
    }


def _from_file(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise UsageError(f"{path} cannot be read as TOML: {error}.") from None
    targets = values.pop("targets", None)
    checked = _from_table(values, path, "")
    if targets is None:
        return checked
    if not isinstance(targets, dict) or not all(isinstance(t, dict) for t in targets.values()):
        raise UsageError(f"{path}: each target is a table of settings, as in [targets.prod].")
    tables = {name: _from_table(table, path, f"targets.{name}.") for name, table in targets.items()}
    return checked | {"targets": tables}


def _from_table(table: Mapping[str, Any], path: Path, within: str) -> dict[str, Any]:
    values = {
        name: _checked(name, value, f"{path}: {within}{name}")
        for name, value in table.items()
        if name != "databricks"
    }
    if "databricks" in table:
        values["databricks"] = databricks_settings.checked_table(
            table["databricks"], path.parent.absolute(), f"{path}: {within}databricks"
        )
    for name in _PATHS:
        if name in values and not re.search(r"://|:\d+$", values[name]):
            values[name] = str(path.parent.absolute() / Path(values[name]).expanduser())
    return values


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name in Settings.__struct_fields__:
        padding = "\r\n" if name == "kafka_password" else None  # its spaces count
        text = environment.get(_PREFIX + name.upper(), "").strip(padding)
        if name not in ("variables", "databricks") and text:
            value = [part.strip() for part in text.split(",")] if name in _LISTS else text
            values[name] = _checked(name, value, _PREFIX + name.upper())
    return values


def _checked(name: str, value: object, where: str) -> Any:
    if name not in Settings.__struct_fields__:
        raise UsageError(f"{where} is not a setting. {suggest(name, Settings.__struct_fields__)}")
    if name in _PASSWORDS and not isinstance(value, str):
        raise UsageError(f"{where} must be text. Put it in quotes.")
    if name == "url" and not value:  # an unset variable in a script must not mean the local bus
        raise UsageError(f"{where} is empty. Give the console's address.")
    if name == "kafka_sasl_mechanism" and isinstance(value, str):
        value = value.upper()
    try:
        if name == "lease":
            if (lease := parse_duration(value)) < timedelta(seconds=1):
                raise UsageError("A lease must be at least 1s.")
            return lease
        if name == "namespace" and not re.fullmatch(r"[A-Za-z0-9_.-]{1,200}", str(value)):
            raise UsageError("Use only letters, digits, '_', '.' and '-'.")
        return msgspec.convert(value, Settings.__annotations__[name], strict=False)
    except (msgspec.ValidationError, UsageError) as error:
        choices = _choices(Settings.__annotations__[name])
        hint = f" {suggest(str(value), choices)}" if choices else ""
        raise UsageError(f"{where} cannot be {value!r}. {str(error).rstrip('.')}.{hint}") from None


def _choices(annotation: object) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
