"""Explains why a broker refused a connection or a request, and what to do about it.

aiokafka reports every failure to connect as "Unable to bootstrap", so we connect again and look.
"""

import asyncio
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from headrace_events.bus.kafka.access_tokens import tokens_of

_PROBE_SECONDS = 2
_connect = partial(create_conn, client_id="headrace")


def refused_timestamp(error: BaseException) -> str | None:
    if any(isinstance(cause, errors.InvalidTimestampError) for cause in _chain(error)):
        return "it refuses a record whose time is too far from its own. Check this machine's clock."
    return None


def missing_acl(error: BaseException, operation: str, topics: str) -> str | None:
    """The ACL whose lack the error shows. `topics` stands in where the error names none."""
    for cause in _chain(error):
        named = cause.args[0] if cause.args else topics
        named = ", ".join(sorted(named)) if isinstance(named, set) else named
        match cause:
            case errors.TopicAuthorizationFailedError():
                return f"{operation} on the topic {named}"
            case errors.GroupAuthorizationFailedError():
                return f"Read on the group {named}"
            case errors.TransactionalIdAuthorizationFailed():
                return f"Write on the transactional id {named}"
            case errors.ClusterAuthorizationFailedError():  # a producer that may write nowhere
                return f"Write on the topic {topics}"
    return None


def missing_token(options: Mapping[str, Any]) -> str | None:
    tokens = tokens_of(options)
    return tokens.failure if tokens else None


async def why_not_connected(servers: str, options: Mapping[str, Any]) -> str | None:
    """None if no broker is there to give a reason."""
    if reason := missing_token(options):
        return reason
    probes = [
        asyncio.create_task(_probe(host, port, options))
        for host, port, _ in collect_hosts(servers, randomize=False)
    ]
    try:
        with suppress(TimeoutError):
            for probe in asyncio.as_completed(probes, timeout=_PROBE_SECONDS):
                if reason := await probe:
                    return reason
        return None
    finally:
        for probe in probes:
            probe.cancel()
        await asyncio.gather(*probes, return_exceptions=True)


async def _probe(
    host: str, port: int, options: Mapping[str, Any], *, is_advertised: bool = False
) -> str | None:
    was_connected = False
    try:
        with closing(await _connect(host, port, **options)) as connection:
            was_connected = True
            metadata = await connection.send(MetadataRequest([]))
    except (OSError, errors.KafkaError) as error:
        if was_connected and "sasl_mechanism" not in options:
            return (
                "it hung up after its greeting, as a port that wants SASL does. Set "
                "kafka_sasl_mechanism, kafka_username and kafka_password."
            )
        if isinstance(error, errors.SaslAuthenticationFailed) and (tokens := tokens_of(options)):
            tokens.distrust()
            return tokens.refusal
        if reason := missing_token(options) or _stated_reason(error, host, options):
            return reason
        if isinstance(error, ConnectionResetError | ssl.SSLError | errors.KafkaConnectionError):
            return await _reason_for_hanging_up(host, port, options)
        if is_advertised:
            return (
                f"it sends clients on to {host}:{port}, which cannot be reached from here. "
                "Check that broker, and its advertised.listeners."
            )
        return None
    if not is_advertised:
        for _, host, port, *_ in metadata.brokers:
            if reason := await _probe(host, port, options, is_advertised=True):
                return reason
    return None


def _stated_reason(error: BaseException, host: str, options: Mapping[str, Any]) -> str | None:
    tokens = tokens_of(options)
    mechanism = tokens.mechanism if tokens else options.get("sasl_mechanism")
    match error:
        case ssl.SSLCertVerificationError() if "mismatch" in error.verify_message:
            return (
                f"its certificate is not for {host}. Use a name that the certificate has, in "
                "the bus address and in the broker's advertised.listeners."
            )
        case ssl.SSLCertVerificationError():
            return (
                f"its certificate is not trusted ({error.verify_message}). Set kafka_ca_file "
                "to the authority that signed it, or renew it."
            )
        case errors.SaslAuthenticationFailed():
            return (
                f"it refused the password of {options['sasl_plain_username']!r} by {mechanism}. "
                "Check kafka_username, kafka_password and kafka_sasl_mechanism."
            )
        case errors.UnsupportedSaslMechanismError():
            return f"it does not offer {mechanism} on this port. Change kafka_sasl_mechanism."
        case errors.IllegalSaslStateError():
            return "this port takes no SASL. Use one that does, or unset the user and password."
    return None


async def _reason_for_hanging_up(host: str, port: int, options: Mapping[str, Any]) -> str | None:
    """Tries with and without TLS. These connections send no credentials."""
    context = options.get("ssl_context")
    speaks_tls = await _speaks_tls(host, port)
    if speaks_tls and not context:
        return "this port speaks TLS. Set kafka_tls = true, and kafka_ca_file for a private CA."
    if speaks_tls:
        return (
            "it hung up during the TLS handshake, as a port that wants a client certificate "
            "does. Set kafka_cert_file and kafka_key_file to one that it trusts."
        )
    if context:
        with suppress(OSError, errors.KafkaError), closing(await _connect(host, port)):
            return "this port does not speak TLS. Use one that does, or set kafka_tls = false."
    return None


async def _speaks_tls(host: str, port: int) -> bool:
    trusting_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        await asyncio.open_connection(host, port, ssl=trusting_nobody)
    except ssl.SSLCertVerificationError:
        return True
    except OSError:
        pass
    return False


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
