"""The console's tokens and sessions. The bus holds what each may do, and never its secret."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Literal, get_args

from headrace_events.messages.operations import SessionSet, TokenSet

Credential = TokenSet | SessionSet
Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may do all that those before it may
# The name of the token in a console's sign-in link, which lives in that process alone.
SIGN_IN = "sign-in"


def new_secret() -> str:
    return f"hr_{secrets.token_hex(24)}"


def digest_of_secret(secret: str) -> str:
    """A secret is 192 random bits, so a slow hash or a salt would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def tokens_in(latest: Iterable[Credential]) -> dict[str, Credential]:
    """Those that are not revoked, by name. A session among them may have expired."""
    return {each.name: each for each in latest if each.digest}
