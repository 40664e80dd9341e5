"""The verbs that say who may use the console."""

from datetime import UTC, datetime

import msgspec

from headrace.client.audit import action, user
from headrace.client.connection import Connected
from headrace.client.http.bodies import IssuedToken, TokenDocument
from headrace_events.installation.tokens import ROLES, SIGN_IN, Role, digest_of_secret, new_secret
from headrace_events.messages.operations import TokenSet
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.names import require_name


class KeepingTokens(Connected):
    async def tokens(self) -> list[TokenDocument]:
        """Those that are not revoked, by name."""
        known = await (await self.connect()).installation.tokens.current()
        return [
            TokenDocument(name, it.role, it.project, it.time, it.by)
            for name, it in sorted(known.items())
        ]

    async def create_token(
        self, name: str, role: Role = "viewer", *, project: str | None = None
    ) -> IssuedToken:
        """Only a hash is stored, so the token cannot be shown again."""
        if role not in ROLES:
            raise UsageError(f"There is no role {role!r}. {suggest(str(role), ROLES)}")
        installation, _ = await self.connect()
        if require_name("token", name) in (SIGN_IN, *await installation.tokens.current()):
            raise UsageError(f"There is a token {name!r} already. Choose another name.")
        if project is not None:
            require_name("project", project)
        secret = new_secret()
        token = TokenSet(name, datetime.now(UTC), user(), role, project, digest_of_secret(secret))
        detail = f"{role} of {project}" if project else role
        await installation.publish(token, action("create token", name, None, detail))
        return IssuedToken(name, role, project, token.time, token.by, secret)

    async def revoke_token(self, name: str) -> None:
        installation, _ = await self.connect()
        if name not in (known := await installation.tokens.current()):
            raise NotFound(f"There is no token {name!r}. {suggest(name, known)}")
        revoked = msgspec.structs.replace(known[name], digest=None)
        await installation.publish(revoked, action("revoke token", name))
