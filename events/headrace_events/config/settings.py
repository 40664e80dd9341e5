"""Every setting, its default, and the values that it may take."""

import os
import re
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from headrace_events.config.databricks import DatabricksSettings
from headrace_events.config.oidc import CLIENT_SECRET, RoleRule, parse_issuer, parse_roles
from headrace_model.durations import parse_age, parse_duration
from headrace_model.errors import UsageError, suggest

FILE_NAME = "headrace.toml"
DEFAULT_BUS = ".headrace"
# Each service reads these for itself, once, when it starts.
SERVICE_SETTINGS = (
    "secrets_dir",
    "slots",
    "queues",
    "lease",
    "retention",
    "status_format",
    "console_hosts",
    *("oidc_issuer", "oidc_client_id", "oidc_roles"),
    *("oidc_scopes", "oidc_name_claim", "oidc_session"),
    "schema_registry",
    "value_store",
    "openlineage_url",
    "openlineage_namespace",
)
PROJECT_SETTINGS = ("project", "include", "requirements", "airflow_version", "databricks")
NO_REGISTRY = "none"
REGISTRY_LOGIN = "schema_registry_login"  # a secret
OPENLINEAGE_KEY = "openlineage_api_key"  # a secret
_PASSWORDS = ("kafka_password", "token", "url")  # a sign-in link is a URL
_PLAIN_URL = re.compile(r"https?://[^\s@?#,/][^\s@?#,]*")


class Password(str):
    """Text that no `repr` shows, be it of the settings or of a traceback's variables."""

    def __repr__(self) -> str:
        return "'***'"


class Settings(Struct, frozen=True, kw_only=True):
    target: str | None = None
    bus: str = DEFAULT_BUS
    namespace: str = "headrace"
    url: str | None = None
    token: str | None = None
    console_hosts: tuple[str, ...] = ()
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_roles: tuple[RoleRule, ...] = ()
    oidc_scopes: tuple[str, ...] = ("profile", "email")
    oidc_name_claim: str = "email"
    oidc_session: timedelta = timedelta(hours=8)
    partitions: Annotated[int, Meta(ge=1, le=1024)] | None = None
    replicas: Annotated[int, Meta(ge=1, le=32767)] | None = None
    kafka_tls: bool | None = None
    kafka_ca_file: str | None = None
    kafka_cert_file: str | None = None
    kafka_key_file: str | None = None
    kafka_sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    kafka_username: str | None = None
    kafka_password: str | None = None
    kafka_password_file: str | None = None
    kafka_oauth_token_url: str | None = None
    kafka_oauth_scope: str | None = None
    kafka_oauth_extensions: str | None = None
    kafka_aws_region: Annotated[str, Meta(pattern=r"^[a-z]+(-[a-z]+)+-\d+$")] | None = None
    kafka_aws_role_arn: Annotated[str, Meta(pattern=r"^arn:\S+:role/\S+$")] | None = None
    cache_dir: str | None = None
    secrets_dir: str | None = None
    lease: timedelta = timedelta(seconds=30)
    retention: timedelta | None = None
    status_format: Literal["avro", "json", "confluent"] = "avro"
    schema_registry: str | None = None
    value_store: str | None = None
    openlineage_url: str | None = None
    openlineage_namespace: str | None = None
    project: str | None = None
    include: tuple[str, ...] = ()
    requirements: tuple[str, ...] | str | None = None  # None for those of pyproject.toml
    slots: Annotated[int, Meta(ge=1, le=1024)] = field(
        default_factory=lambda: max(4, os.cpu_count() or 1)
    )
    queues: tuple[str, ...] = ()
    variables: dict[str, Any] = {}
    airflow_version: Annotated[int, Meta(ge=2, le=3)] | None = None
    databricks: DatabricksSettings = DatabricksSettings()
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"

    def __post_init__(self) -> None:
        for name in _PASSWORDS:
            if value := getattr(self, name):
                msgspec.structs.force_setattr(self, name, Password(value))

    def with_default_queues(self, *usual: str) -> "Settings":
        return self if self.queues else msgspec.structs.replace(self, queues=usual)


def parse_setting(name: str, value: object, where: str) -> Any:
    if name == CLIENT_SECRET:
        raise UsageError(f"{where} is a secret. Set HEADRACE_SECRET_{name.upper()} instead.")
    if name not in Settings.__struct_fields__:
        raise UsageError(f"{where} is not a setting. {suggest(name, Settings.__struct_fields__)}")
    if name in _PASSWORDS and not isinstance(value, str):
        raise UsageError(f"{where} must be text. Put it in quotes.")
    if name == "url" and not value:  # an unset variable in a script must not mean the local bus
        raise UsageError(f"{where} is empty. Give the console's address.")
    if name in ("bus", "project") and value == "":  # nor the working folder, or its name
        raise UsageError(f"{where} is empty. Give it a value, or leave it out.")
    if name == "schema_registry" and value != NO_REGISTRY and not _PLAIN_URL.fullmatch(str(value)):
        raise UsageError(  # without the value, which may hold a password
            f"{where} must be one URL, such as https://registry.example.com:8081. "
            f"A login goes in the secret {REGISTRY_LOGIN!r}, and not in the URL."
        )
    if name == "openlineage_url" and value != "" and not _PLAIN_URL.fullmatch(str(value)):
        raise UsageError(
            f"{where} must be one URL, such as https://marquez.example.com:5000. "
            f"A key goes in the secret {OPENLINEAGE_KEY!r}, and not in the URL."
        )
    if name == "kafka_oauth_token_url" and not _PLAIN_URL.fullmatch(str(value)):
        raise UsageError(  # without the value, which may hold a password
            f"{where} must be one URL, such as https://login.example.com/oauth2/token, with no "
            "login or query. The client's id and secret go in kafka_username and kafka_password."
        )
    if name == "value_store" and re.search(r"://[^/]*:[^/]*@", str(value)):
        raise UsageError(f"{where} holds a password. Put the login in the secret 'value_store'.")
    if name == "oidc_issuer":
        return parse_issuer(value, where)
    if name == "oidc_roles":
        return parse_roles(value, where)
    if name == "kafka_sasl_mechanism" and isinstance(value, str):
        value = value.upper()
    try:
        if name == "lease":
            if (lease := parse_duration(value)) < timedelta(seconds=1):
                raise UsageError("A lease must be at least 1s.")
            return lease
        if name == "oidc_session":
            if not timedelta(seconds=1) <= (session := parse_duration(value)) <= timedelta(30):
                raise UsageError("A session must last from 1s to 30d.")
            return session
        if name == "retention":
            if (retention := parse_age(value)) < timedelta(seconds=1):
                raise UsageError("It must be at least 1s. To keep everything, leave it out.")
            return retention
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
