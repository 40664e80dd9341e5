"""A sign-in that is under way. The browser holds it in a cookie, so any console can finish it."""

import hashlib
import secrets
from typing import NamedTuple
from urllib.parse import quote, unquote

_LONGEST_COOKIE = 2000  # browsers and proxies limit them


class Login(NamedTuple):
    """`state` and `nonce` appear in URLs. They are digests, and so do not give `secret` away."""

    secret: str
    after: str  # the page that the person asked for

    @classmethod
    def new(cls, after: str) -> "Login":
        login = cls(secrets.token_hex(32), after)
        return login if len(login.cookie) <= _LONGEST_COOKIE else login._replace(after="/")

    @classmethod
    def in_cookie(cls, cookie: str, state: str) -> "Login | None":
        """None unless this browser began the sign-in that `state` names."""
        secret, _, after = cookie.partition(".")
        login = cls(secret, unquote(after))
        return login if secret and login.state == state else None

    @property
    def cookie(self) -> str:
        return f"{self.secret}.{quote(self.after, safe='')}"

    @property
    def state(self) -> str:
        return self._derive("state")[:32]

    @property
    def nonce(self) -> str:
        return self._derive("nonce")

    @property
    def verifier(self) -> str:
        return self._derive("verifier")

    def _derive(self, purpose: str) -> str:
        return hashlib.sha256(f"{purpose} {self.secret}".encode()).hexdigest()
