"""Reads OpenSSH's list of host keys.

paramiko's own reader fails whole at some lines that OpenSSH accepts, and knows nothing of
wildcards or revoked keys.
"""

import hashlib
import hmac
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Self

KNOWN_HOSTS = "~/.ssh/known_hosts"


class HostKey(NamedTuple):
    fingerprint: str
    type: str | None = None
    is_revoked: bool = False

    @classmethod
    def decode(cls, type: str, base64: str, is_revoked: bool = False) -> Self:
        digest = hashlib.sha256(b64decode(base64, validate=True)).digest()
        return cls(f"SHA256:{b64encode(digest).decode().rstrip('=')}", type, is_revoked)


def known_keys(host: str) -> Iterator[HostKey]:
    """`host` is as OpenSSH writes it: `name`, or `[name]:port` for a port other than 22."""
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
