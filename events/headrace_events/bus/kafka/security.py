"""From the `kafka_*` settings to aiokafka's options for TLS and SASL."""

import ssl
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from headrace_events.config.settings import Password, Settings, parse_setting
from headrace_model.errors import UsageError

_TLS_FILES = ("kafka_ca_file", "kafka_cert_file", "kafka_key_file")
_LOGIN_FIELDS = (
    "kafka_sasl_mechanism",
    "kafka_username",
    "kafka_password",
    "kafka_tls",
    *_TLS_FILES,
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
    return connection_options(settings)


def _sasl_options(settings: Settings) -> dict[str, Any]:
    if settings.kafka_password and settings.kafka_password_file:
        raise UsageError("Both kafka_password and kafka_password_file are set. Keep one.")
    parts = {
        "kafka_sasl_mechanism (PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512)": (
            settings.kafka_sasl_mechanism
        ),
        "kafka_username": settings.kafka_username,
        "kafka_password or kafka_password_file": (
            settings.kafka_password or settings.kafka_password_file
        ),
    }
    if not _is_given("Signing in to Kafka", parts):
        return {}
    return {
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password or _password_in_file(settings),
    }


def _password_in_file(settings: Settings) -> Password:
    path = _readable(settings, "kafka_password_file")
    try:
        password = Password(path.read_text("utf-8-sig").rstrip("\r\n"))
    except UnicodeDecodeError:
        raise UsageError(f"The kafka_password_file {path} must be UTF-8 text.") from None
    if not password:
        raise UsageError(f"The kafka_password_file {path} is empty.")
    return password


def _tls_context(settings: Settings) -> ssl.SSLContext:
    """It verifies the certificate and the host name. No setting turns that off."""
    authorities = _readable(settings, "kafka_ca_file") if settings.kafka_ca_file else None
    try:
        context = ssl.create_default_context(cafile=authorities)
    except ssl.SSLError:
        raise UsageError(f"The kafka_ca_file {authorities} holds no PEM certificate.") from None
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
    missing = [name for name, value in parts.items() if not value]
    if 0 < len(missing) < len(parts):
        raise UsageError(f"{what} also needs {', and '.join(missing)}.")
    return not missing


def _readable(settings: Settings, name: str) -> Path:
    path = Path(getattr(settings, name)).expanduser()
    try:
        path.open("rb").close()
    except OSError as error:
        raise UsageError(f"Cannot read the {name} {path}: {error.strerror}.") from None
    return path
