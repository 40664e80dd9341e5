"""Refuses an SSH server that is not known to be the one meant, before any credentials are sent."""

import hashlib
import hmac
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import paramiko  # type: ignore[import-untyped]

from headrace_model.errors import HeadraceError, UsageError

_SSH_PORT = 22
KNOWN_HOSTS = "~/.ssh/known_hosts"


class HostKey(NamedTuple):
    fingerprint: str
    type: str | None = None
    is_revoked: bool = False

    @classmethod
    def decode(cls, type: str, base64: str, is_revoked: bool = False) -> Self:
        digest = hashlib.sha256(b64decode(base64, validate=True)).digest()
        return cls(f"SHA256:{b64encode(digest).decode().rstrip('=')}", type, is_revoked)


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


def known_keys(host: str) -> Iterator[HostKey]:
    """`host` is as OpenSSH writes it: `name`, or `[name]:port` for a port other than 22.

    paramiko's own reader fails whole at some lines that OpenSSH accepts, and knows nothing of
    wildcards or revoked keys.
    """
    try:
        text = Path(KNOWN_HOSTS).expanduser().read_text(errors="replace")
    except FileNotFoundError:
        return
    for line in map(str.strip, text.splitlines()):
        if line.startswith(("#", "@cert-authority")):
            continue
        with suppress(ValueError):  # a damaged line vouches for nothing
            names, type, base64, *_ = line.removeprefix("@revoked").split()
            if _covers(names, host):
                yield HostKey.decode(type, base64, is_revoked=line.startswith("@revoked"))


def _covers(names: str, host: str) -> bool:
    if names.startswith("|1|"):
        salt, digest = map(b64decode, names.removeprefix("|1|").split("|"))
        return hmac.digest(salt, host.encode(), "sha1") == digest
    patterns = names.lower().replace("[", "[[]").split(",")  # only * and ? are special
    matching = [each for each in patterns if fnmatchcase(host, each.removeprefix("!"))]
    return bool(matching) and not any(each.startswith("!") for each in matching)
