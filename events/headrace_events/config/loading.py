"""Loads settings from flags, then HEADRACE_* variables, then headrace.toml."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from headrace_events.config import databricks as databricks_settings
from headrace_events.config.oidc import CLIENT_SECRET
from headrace_events.config.settings import FILE_NAME, PROJECT_SETTINGS, Settings, parse_setting
from headrace_model.errors import UsageError, suggest

_PREFIX = "HEADRACE_"
_VARIABLE_PREFIX = "HEADRACE_VAR_"
_LISTS = ("include", "queues", "console_hosts", "oidc_scopes")
_PATHS = (
    *("bus", "cache_dir", "secrets_dir", "value_store"),
    *("kafka_ca_file", "kafka_cert_file", "kafka_key_file", "kafka_password_file"),
)
_TABLES = {"variables": _VARIABLE_PREFIX, "databricks": databricks_settings.VARIABLE_PREFIX}


class MistypedSetting(UserWarning):
    """A HEADRACE_* variable that is ignored, and looks like a setting."""


def load_settings(
    project: Path | None = None,
    bundle_variables: Mapping[str, str] | None = None,
    /,
    *,
    role: Literal["client", "service"] | None = None,
    **flags: object,
) -> Settings:
    """`project` is the folder of the workflows, where a command has one. None flags are unset.

    With a `role`, settings that it would ignore, and so reach the wrong installation, are refused.
    """
    given = {
        name: parse_setting(name, value, f"--{name.replace('_', '-')}")
        for name, value in flags.items()
        if value is not None
    }
    general, targets = _from_files(project)
    ambient = _from_environment()
    target = (general | ambient | given).get("target")
    # Where this file has targets, one that it lacks could mean the wrong installation.
    is_unknown = target is not None and target not in targets
    if is_unknown and (targets or not databricks_settings.may_have_targets(project or Path())):
        raise UsageError(f"{FILE_NAME} has no [targets.{target}]. {suggest(str(target), targets)}")
    of_target = targets.get(target or "", {})
    # A target named by a flag is as good as its settings given as flags.
    middle = (ambient, of_target) if "target" in given else (of_target, ambient)
    if {"bus", "url"} <= given.keys():
        raise UsageError("Give either a bus or a console's URL, not both.")
    layers = (general, *middle, given)
    values = _combined(*layers)
    if role == "client":
        _require_one_installation(layers, has_url=bool(values.get("url")))
    if role == "service" and of_target.get("url") and "bus" not in of_target | ambient | given:
        raise UsageError(
            f"[targets.{target}] has a `url` and no `bus`, and services cannot go through a "
            "console. Give the target a `bus`, or pass --bus."
        )
    values["variables"] = values.get("variables", {}) | {
        name.lower(): value for name, value in _in_environment(_VARIABLE_PREFIX).items()
    }
    values["databricks"] = databricks_settings.combined(
        general.get("databricks", {}),
        of_target.get("databricks", {}),
        {"variables": _in_environment(databricks_settings.VARIABLE_PREFIX)},
        {"variables": dict(bundle_variables or {}), "flagged": tuple(bundle_variables or ())},
    )
    return Settings(**values)


def settings_in_files(project: Path, target: str | None) -> dict[str, Any]:
    """The settings that the files give for a target, without flags or the environment."""
    general, targets = _from_files(project)
    return _combined(general, targets.get(target or "", {}))


def holds_password(file: Path) -> bool:
    general = _from_file(file)
    return any(
        table.get("token") or table.get("kafka_password") or "token=" in table.get("url", "")
        for table in (general, *general.get("targets", {}).values())
    )


def mistyped_variables() -> Iterator[str]:
    """Warnings, not errors, as tasks and clusters set variables of their own with our prefix."""
    known = [name.upper() for name in Settings.__struct_fields__ if name not in _TABLES]
    for name in _in_environment(_PREFIX):
        if prefix := _TABLES.get(name.lower()):
            yield f"{_PREFIX}{name} is not a setting. Set each variable as {prefix}NAME."
        elif name.lower() == CLIENT_SECRET:
            yield f"{_PREFIX}{name} is not a setting. Did you mean {_PREFIX}SECRET_{name}?"
        elif name not in known and not name.startswith(("SECRET_", "VAR_")):
            for nearest in get_close_matches(name.upper(), known, n=1, cutoff=0.75):
                yield f"{_PREFIX}{name} is not a setting. Did you mean {_PREFIX}{nearest}?"


def _combined(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win: over variables, one name at a time."""
    values: dict[str, Any] = {}
    for layer in layers:
        variables = values.get("variables", {}) | layer.get("variables", {})
        # A bus and a URL are two ways to name the installation, so either overrides the other.
        values |= {"url": None} if "bus" in layer else {}
        values |= {**layer, "variables": variables}
    return values


def _require_one_installation(layers: tuple[dict[str, Any], ...], *, has_url: bool) -> None:
    flags = layers[-1]
    if not has_url:
        if "token" in flags:
            raise UsageError("A `token` is for a console, and there is no `url`. Give that too.")
        return
    for layer in reversed(layers):
        # A namespace beside the URL, or overridden by it, is there for the services.
        if "namespace" in layer and (layer is flags or "url" not in layer):
            raise UsageError(
                f"The namespace {layer['namespace']!r} would be ignored, as `url` is set and a "
                "console serves only its own. Give a bus with it, or only that namespace's console."
            )
        if "url" in layer:
            return


def _from_files(project: Path | None) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The settings outside any target, and each target's."""

    def merged(beside_code: dict[str, Any], here: dict[str, Any]) -> dict[str, Any]:
        own = {name: beside_code[name] for name in PROJECT_SETTINGS if name in beside_code}
        named = here.get("requirements")
        # A file that is not beside these settings is looked for in the project.
        if project and isinstance(named, str) and Path(named).is_file():
            here = here | {"requirements": str(Path(named).absolute())}
        return _combined(beside_code, here, own)

    files = _from_file(project / FILE_NAME) if project else {}, _from_file(Path(FILE_NAME))
    first, second = (file.pop("targets", {}) for file in files)
    targets = {name: merged(first.get(name, {}), second.get(name, {})) for name in first | second}
    return merged(*files), targets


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
    for name in (name for name, table in targets.items() if "target" in table):
        raise UsageError(
            f"{path}: targets.{name}.target has no effect, as one target cannot choose another. "
            "Move it above the tables, or for a Databricks bundle's write databricks.target."
        )
    tables = {name: _from_table(table, path, f"targets.{name}.") for name, table in targets.items()}
    return checked | {"targets": tables}


def _from_table(table: Mapping[str, Any], path: Path, within: str) -> dict[str, Any]:
    values = {
        name: parse_setting(name, value, f"{path}: {within}{name}")
        for name, value in table.items()
        if name != "databricks"
    }
    if "databricks" in table:
        values["databricks"] = databricks_settings.checked_table(
            table["databricks"], path.parent.absolute(), f"{path}: {within}databricks"
        )
    if "variables" in values:
        names = [name.lower() for name in values["variables"]]
        for name in (name for name in names if names.count(name) > 1):
            raise UsageError(f"{path}: {within}variables has {name!r} twice, as names ignore case.")
        values["variables"] = dict(zip(names, values["variables"].values(), strict=True))
    for name in _PATHS:
        if values.get(name) == "":  # which would be the file's own folder
            raise UsageError(f"{path}: {within}{name} is empty. Give it a value, or leave it out.")
        if name in values and not re.search(r"://|:\d+$", values[name]):
            values[name] = str(path.parent.absolute() / Path(values[name]).expanduser())
    return values


def _from_environment() -> dict[str, Any]:
    values = {}
    for name in Settings.__struct_fields__:
        padding = "\r\n" if name == "kafka_password" else None  # its spaces count
        text = os.environ.get(_PREFIX + name.upper(), "").strip(padding)
        if name not in _TABLES and text:
            value = [part.strip() for part in text.split(",")] if name in _LISTS else text
            values[name] = parse_setting(name, value, _PREFIX + name.upper())
    return values
