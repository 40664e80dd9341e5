"""The console's tokens. The bus holds what each may do, and never the token itself."""

import hashlib
import secrets
from typing import Literal, get_args

from headrace_events import topics
from headrace_events.bus.interface import Bus
from headrace_events.installation.compacted_topic import CompactedTopic
from headrace_events.messages.operations import TokenSet

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may do all that those before it may
# The name of the token in a console's sign-in link, which lives in that process alone.
SIGN_IN = "sign-in"


def new_secret() -> str:
    return f"hr_{secrets.token_hex(24)}"


def digest_of_secret(secret: str) -> str:
    """A secret is 192 random bits, so a slow hash or a salt would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    def __init__(self, bus: Bus) -> None:
        self._topic = CompactedTopic(bus, topics.TOKENS)

    async def current(self) -> dict[str, TokenSet]:
        """Those that are not revoked, by name."""
        messages = await self._topic.messages()
        return {each.name: each for each in messages if isinstance(each, TokenSet) and each.digest}
