"""From the `kafka_*` settings to aiokafka's options for TLS and SASL."""

import re
import ssl
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from headrace_events.bus.kafka.access_tokens import ClientCredentials, MskSignatures
from headrace_events.config.settings import Password, Settings, parse_setting
from headrace_model.errors import UsageError

_TLS_FILES = ("kafka_ca_file", "kafka_cert_file", "kafka_key_file")
_OF_MECHANISM = {
    "OAUTHBEARER": (
        "kafka_oauth_token_url",
        "kafka_oauth_scope",
        "kafka_oauth_audience",
        "kafka_oauth_extensions",
    ),
    "AWS_MSK_IAM": ("kafka_aws_region", "kafka_aws_role_arn"),
}
_EXTENSION = re.compile(r"(?!auth=)([A-Za-z]+)=([ -~]+)")  # by RFC 7628
_PRIVATE_URL = re.compile(r"https://.+|http://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/.*)?")
_LOGIN_FIELDS = (
    "kafka_sasl_mechanism",
    "kafka_username",
    "kafka_password",
    "kafka_tls",
    *_TLS_FILES,
    *(name for names in _OF_MECHANISM.values() for name in names),
)


def connection_options(settings: Settings) -> dict[str, Any]:
    sasl = _sasl_options(settings)
    implied = bool(sasl) or any(getattr(settings, name) for name in _TLS_FILES)
    if not (implied if settings.kafka_tls is None else settings.kafka_tls):
        return sasl | {"security_protocol": "SASL_PLAINTEXT" if sasl else "PLAINTEXT"}
    protocol = "SASL_SSL" if sasl else "SSL"
    return sasl | {"security_protocol": protocol, "ssl_context": _tls_context(settings)}


def options_for_login(login: str | None, own: Settings) -> dict[str, Any]:
    """From a topic's secret, which takes nothing from the installation's own settings."""
    try:
        given = msgspec.json.decode("{}" if login is None else login, type=dict[str, Any])
    except ValueError:  # its text might quote the secret
        given = {"": None}
    if not given.keys() <= set(_LOGIN_FIELDS):
        raise UsageError(
            f"A topic's secret must be a JSON object with some of: {', '.join(_LOGIN_FIELDS)}."
        )
    where = "In the topic's secret, {}".format
    settings = Settings(
        **{name: parse_setting(name, it, where(name)) for name, it in given.items()}
    )
    if settings.kafka_key_file and own.kafka_key_file:
        own_key = Path(own.kafka_key_file).expanduser()
        if own_key.exists() and _readable(settings, "kafka_key_file").samefile(own_key):
            raise UsageError(
                "A topic's secret may not name the installation's own kafka_key_file. "
                "Give it a certificate of its own."
            )
    # A signature names no cluster, so the topic's servers could use it to sign in to ours.
    is_both_iam = settings.kafka_sasl_mechanism == own.kafka_sasl_mechanism == "AWS_MSK_IAM"
    if is_both_iam and _aws_identity(settings) in (None, _aws_identity(own)):
        raise UsageError(
            "A topic's secret may not use the installation's own AWS identity. Give it another "
            "kafka_aws_role_arn, or an access key as kafka_username and kafka_password."
        )
    return connection_options(settings)


def _aws_identity(settings: Settings) -> str | None:
    return settings.kafka_aws_role_arn or settings.kafka_username


def _sasl_options(settings: Settings) -> dict[str, Any]:
    if settings.kafka_password and settings.kafka_password_file:
        raise UsageError("Both kafka_password and kafka_password_file are set. Keep one.")
    mechanism = settings.kafka_sasl_mechanism
    for needed, names in _OF_MECHANISM.items():
        for name in names:
            if getattr(settings, name) and mechanism != needed:
                raise UsageError(f"{name} is set, so kafka_sasl_mechanism must be {needed}.")
    login = {
        "kafka_username": settings.kafka_username,
        "kafka_password or kafka_password_file": (
            settings.kafka_password or settings.kafka_password_file
        ),
    }
    if mechanism in _OF_MECHANISM:
        provider = _oauth if mechanism == "OAUTHBEARER" else _msk
        tokens = provider(settings, login)
        return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
    parts = {"kafka_sasl_mechanism (such as SCRAM-SHA-512)": mechanism, **login}
    if not _is_given("Signing in to Kafka", parts):
        return {}
    return {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": _password(settings),
    }


def _oauth(settings: Settings, login: dict[str, str | None]) -> ClientCredentials:
    url = settings.kafka_oauth_token_url or ""
    _require("OAUTHBEARER", {"kafka_oauth_token_url": url, **login})
    if not _PRIVATE_URL.fullmatch(url):
        raise UsageError(
            f"The kafka_oauth_token_url {url} would carry the client's secret in the clear. "
            "Use https."
        )
    extensions = {}
    for pair in filter(None, map(str.strip, (settings.kafka_oauth_extensions or "").split(","))):
        if not (found := _EXTENSION.fullmatch(pair)):
            raise UsageError(
                "kafka_oauth_extensions is written logicalCluster=lkc-1,identityPoolId=pool-2. "
                "A name has only letters, and cannot be 'auth'."
            )
        extensions[found[1]] = found[2]
    # The provider is often public where the brokers are not, so the system's authorities count too.
    tls = _trusting(settings)
    if settings.kafka_ca_file:
        tls.load_default_certs()
    client = settings.kafka_username or ""
    parameters = {"scope": settings.kafka_oauth_scope, "audience": settings.kafka_oauth_audience}
    return ClientCredentials(url, client, _password(settings), parameters, extensions, tls)


def _msk(settings: Settings, login: dict[str, str | None]) -> MskSignatures:
    region = settings.kafka_aws_region or ""
    _require("AWS_MSK_IAM", {"kafka_aws_region": region})
    secret = _password(settings) if _is_given("An access key for AWS_MSK_IAM", login) else None
    return MskSignatures(region, settings.kafka_username, secret, settings.kafka_aws_role_arn)


def _password(settings: Settings) -> str:
    if settings.kafka_password:
        return settings.kafka_password
    path = _readable(settings, "kafka_password_file")
    try:
        password = Password(path.read_text("utf-8-sig").rstrip("\r\n"))
    except UnicodeDecodeError:
        raise UsageError(f"The kafka_password_file {path} must be UTF-8 text.") from None
    if not password:
        raise UsageError(f"The kafka_password_file {path} is empty.")
    return password


def _trusting(settings: Settings) -> ssl.SSLContext:
    """It verifies the certificate and the host name. No setting turns that off."""
    authorities = _readable(settings, "kafka_ca_file") if settings.kafka_ca_file else None
    try:
        return ssl.create_default_context(cafile=authorities)
    except ssl.SSLError:
        raise UsageError(f"The kafka_ca_file {authorities} holds no PEM certificate.") from None


def _tls_context(settings: Settings) -> ssl.SSLContext:
    context = _trusting(settings)
    own = {"kafka_cert_file": settings.kafka_cert_file, "kafka_key_file": settings.kafka_key_file}
    if _is_given("A client certificate for Kafka", own):
        certificate, key = (_readable(settings, name) for name in own)

        def refuse_to_prompt() -> NoReturn:
            raise UsageError(f"The kafka_key_file {key} is encrypted. Give it without a password.")

        try:
            context.load_cert_chain(certificate, key, refuse_to_prompt)
        except ssl.SSLError:
            raise UsageError(
                f"The kafka_cert_file {certificate} and the kafka_key_file {key} must be a "
                "certificate and its own private key, both in PEM."
            ) from None
    return context


def _is_given(what: str, parts: dict[str, str | None]) -> bool:
    """Whether settings that only work together are all there. Some without the rest is refused."""
    if any(parts.values()):
        _require(what, parts)
    return all(parts.values())


def _require(what: str, parts: dict[str, str | None]) -> None:
    if missing := [name for name, value in parts.items() if not value]:
        raise UsageError(f"{what} also needs {', and '.join(missing)}.")


def _readable(settings: Settings, name: str) -> Path:
    path = Path(getattr(settings, name)).expanduser()
    try:
        path.open("rb").close()
    except OSError as error:
        raise UsageError(f"Cannot read the {name} {path}: {error.strerror}.") from None
    return path
