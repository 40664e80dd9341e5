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
    """The manual's table of settings is made from these fields, and the text after each."""

    target: str | None = None
    """Which `[targets.NAME]` table applies, and which target of a Databricks bundle."""
    bus: str = DEFAULT_BUS
    """A folder, or `kafka://host:port`. Separate several brokers with commas."""
    namespace: str = "headrace"
    """The prefix of the topics."""
    url: str | None = None
    """A console that commands and clients go through. Services ignore it."""
    token: str | None = None
    """For that console. Keep it out of `headrace.toml`."""
    console_hosts: tuple[str, ...] = ()
    """The host names that a console answers to, beside loopback and its own address."""
    oidc_issuer: str | None = None
    """The URL of the provider for single sign-on."""
    oidc_client_id: str | None = None
    """The console's id at that provider. Its secret is the secret `oidc_client_secret`."""
    oidc_roles: tuple[RoleRule, ...] = ()
    """Rules that give a person a role, by the provider's claims."""
    oidc_scopes: tuple[str, ...] = ("profile", "email")
    """The scopes to ask for, beside `openid`."""
    oidc_name_claim: str = "email"
    """The claim that names a person in the audit trail."""
    oidc_session: timedelta = timedelta(hours=8)
    """How long a person stays signed in."""
    partitions: Annotated[int, Meta(ge=1, le=1024)] | None = None
    """Of each topic, fixed when the installation is made. Unset: 1 embedded, and 4 on Kafka."""
    replicas: Annotated[int, Meta(ge=1, le=32767)] | None = None
    """Of each new Kafka topic. Unset: 3, or every broker of a smaller cluster."""
    kafka_tls: bool | None = None
    """Whether to connect over TLS. Unset: yes, if a certificate or a login is set."""
    kafka_ca_file: str | None = None
    """The authorities to trust, in PEM. Unset: the system's."""
    kafka_cert_file: str | None = None
    """A client certificate, in PEM."""
    kafka_key_file: str | None = None
    """That certificate's key, in PEM."""
    kafka_sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    """`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `AWS_MSK_IAM`."""
    kafka_username: str | None = None
    """The SASL user, the OAuth client's id, or an AWS access key's id."""
    kafka_password: str | None = None
    """Its password or secret. Keep it out of `headrace.toml`."""
    kafka_password_file: str | None = None
    """A file that holds the password."""
    kafka_oauth_token_url: str | None = None
    """For `OAUTHBEARER`: the provider's token endpoint."""
    kafka_oauth_scope: str | None = None
    """For `OAUTHBEARER`: the scope to ask for."""
    kafka_oauth_audience: str | None = None
    """For `OAUTHBEARER`: the audience to ask for, which Auth0 and some others require."""
    kafka_oauth_extensions: str | None = None
    """For `OAUTHBEARER`: SASL extensions, as `name=value,name=value`."""
    kafka_aws_region: Annotated[str, Meta(pattern=r"^[a-z]+(-[a-z]+)+-\d+$")] | None = None
    """For `AWS_MSK_IAM`: the cluster's region."""
    kafka_aws_role_arn: Annotated[str, Meta(pattern=r"^arn:\S+:role/\S+$")] | None = None
    """For `AWS_MSK_IAM`: a role to assume."""
    cache_dir: str | None = None
    """For local copies of state, history and environments. It is safe to delete while nothing runs.
    Unset: in the embedded folder, or `~/.cache/headrace`."""
    secrets_dir: str | None = None
    """A folder with one file for each secret."""
    lease: timedelta = timedelta(seconds=30)
    """How long a runner may be silent before it counts as lost."""
    retention: timedelta | None = None
    """The age, such as `90d`, at which the trigger service removes history. Unset: never."""
    status_format: Literal["avro", "json", "confluent"] = "avro"
    """`avro`, `json` or `confluent`: how the planner and trigger write statuses and alerts."""
    schema_registry: str | None = None
    """A schema registry's URL, or `none`. Its login is the secret `schema_registry_login`."""
    value_store: str | None = None
    """A folder or fsspec URL for tables above 16 MiB, which otherwise fail their task. Set it on
    the runners, and wherever history is pruned. Its options are the secret `value_store`."""
    openlineage_url: str | None = None
    """Where the notifier sends OpenLineage events. Its key is the secret `openlineage_api_key`."""
    openlineage_namespace: str | None = None
    """The OpenLineage namespace of jobs and assets. Unset: that of `namespace`."""
    project: str | None = None
    """Whose workflows a deploy replaces. Unset: the folder's name."""
    include: tuple[str, ...] = ()
    """Data files to ship with the code, as `.gitignore` patterns."""
    requirements: tuple[str, ...] | str | None = None
    """A list of Python requirements, or a file of them. Unset: those of `pyproject.toml`."""
    slots: Annotated[int, Meta(ge=1, le=1024)] = field(
        default_factory=lambda: max(4, os.cpu_count() or 1)
    )
    """How many tasks a runner runs at once. Unset: its number of cores, and at least 4."""
    queues: tuple[str, ...] = ()
    """The queues that a runner serves, or `*` for all. Unset: `default`, and for `up` all."""
    variables: dict[str, Any] = {}
    """A table of values that tasks can read."""
    airflow_version: Annotated[int, Meta(ge=2, le=3)] | None = None
    """`2` or `3`, for DAG files that do not show it. Unset: 2 if another file shows that."""
    databricks: DatabricksSettings = DatabricksSettings()
    """A table that says what stands in for a Databricks workspace's things."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """`text` or `json`. `auto` is text at a terminal, and otherwise JSON."""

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
