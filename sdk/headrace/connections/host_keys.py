"""Refuses an SSH server that is not known to be the one meant, before any credentials are sent."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import paramiko  # type: ignore[import-untyped]

from headrace.connections.known_hosts import KNOWN_HOSTS, HostKey, known_keys
from headrace_model.errors import HeadraceError, UsageError

_SSH_PORT = 22


def with_host_key_check(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """fsspec's options for this URL. None of those given can turn the check off."""
    options = dict(options)
    address = urlsplit(url)
    name = str(options.get("host", address.hostname)).lower()
    port = int(options.get("port", address.port or _SSH_PORT))
    host = name if port == _SSH_PORT else f"[{name}]:{port}"
    policy = _Policy(host, options.pop("host_key", None))
    return options | {"host_key_policy": policy, "transport_factory": policy.make_transport}


class _Policy(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    """fsspec gives paramiko no keys, so every server's key is "missing" and comes here."""

    def __init__(self, host: str, pinned: object) -> None:
        self._host = host
        known = list(known_keys(host))
        self._revoked = {key.fingerprint for key in known if key.is_revoked}
        if pinned is None:
            self._listed_in = KNOWN_HOSTS
            self._trusted = [key for key in known if not key.is_revoked]
        else:
            self._listed_in = "the secret"
            self._trusted = [_parse_pinned(pinned)]

    def make_transport(self, *arguments: Any, **options: Any) -> Any:
        """A server has keys of several types, and shows one: ask first for those that we know."""
        transport = paramiko.Transport(*arguments, **options)
        types = {key.type for key in self._trusted}
        if "ssh-rsa" in types:
            types |= {"rsa-sha2-256", "rsa-sha2-512"}
        security = transport.get_security_options()
        security.key_types = sorted(security.key_types, key=lambda type: type not in types)
        return transport

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        if refusal := self._refusal(HostKey.decode(key.get_name(), key.get_base64())):
            client.close()
            raise HeadraceError(refusal)

    def _refusal(self, key: HostKey) -> str | None:
        offer = f"{self._host} offered the {key.type} host key {key.fingerprint}"
        if key.fingerprint in self._revoked:
            return f"{offer}, which {KNOWN_HOSTS} revokes. The server needs a new key."
        if any(key.fingerprint == each.fingerprint for each in self._trusted):
            return None
        fault = (
            f"is not the one in {self._listed_in}: it has changed, or this is another server"
            if self._trusted
            else "is unknown"
        )
        return (
            f"{offer}, which {fault}. No credentials were sent. Check the fingerprint with the "
            f'server\'s owner. If it is right, put "host_key": "{key.fingerprint}" in the '
            f"secret, or leave host_key out and list the key in {KNOWN_HOSTS} where this runs."
        )


def _parse_pinned(pinned: object) -> HostKey:
    match pinned.split() if isinstance(pinned, str) else None:
        case [fingerprint] if fingerprint.startswith("SHA256:"):
            return HostKey(fingerprint.rstrip("="))
        case [type, base64, *_]:
            with suppress(ValueError):
                return HostKey.decode(type, base64)
    raise UsageError(
        "The secret's host_key must be a fingerprint, such as 'SHA256:...', "
        "or a public key, such as 'ssh-ed25519 AAAA...'."
    )
