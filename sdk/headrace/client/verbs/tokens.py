"""Tokens, which say who may use the console."""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from headrace.client.audit import action, user
from headrace.client.verb_decorator import VerbGroup, verb
from headrace_events.installation.tokens import (
    ROLES,
    SIGN_IN,
    Credential,
    Role,
    digest_of_secret,
    new_secret,
)
from headrace_events.messages.operations import SessionSet, TokenSet
from headrace_model.errors import NotFound, UsageError, suggest
from headrace_model.names import require_name


class TokenDocument(Struct):
    name: str
    role: str
    project: str | None
    created_at: datetime
    created_by: str
    expires_at: datetime | None  # only a person's session expires


class IssuedToken(TokenDocument):
    """This is the only time that `token` is shown."""

    token: str


class TokenVerbs(VerbGroup):
    @verb("GET", "/tokens", role="admin", all_projects=True, operation="list_tokens", paged=True)
    async def tokens(self) -> list[TokenDocument]:
        """The tokens that are not revoked and the sessions that have not ended, by name."""
        known = await (await self._bus.connect()).installation.tokens.current()
        return [_document(it) for _, it in sorted(known.items()) if not _has_expired(it)]

    @verb("POST", "/tokens", role="admin", all_projects=True, body="NewToken")
    async def create_token(
        self, name: str, role: Role = "viewer", *, project: str | None = None
    ) -> IssuedToken:
        """Make a token. Only its hash is stored, so it cannot be shown again."""
        if role not in ROLES:
            raise UsageError(f"There is no role {role!r}. {suggest(str(role), ROLES)}")
        installation, _ = await self._bus.connect()
        if require_name("token", name) in (SIGN_IN, *await installation.tokens.current()):
            raise UsageError(f"There is a token {name!r} already. Choose another name.")
        if project is not None:
            require_name("project", project)
        secret = new_secret()
        token = TokenSet(name, datetime.now(UTC), user(), role, project, digest_of_secret(secret))
        detail = f"{role} of {project}" if project else role
        await installation.publish(token, action("create token", name, None, detail))
        return IssuedToken(name, role, project, token.time, token.by, None, secret)

    @verb("DELETE", "/tokens/{name}", role="admin", all_projects=True)
    async def revoke_token(self, name: str) -> None:
        """Revoke a token, with the cookies and streams that use it.

        A session's name ends that session, and a person's name all of theirs.
        """
        installation, _ = await self._bus.connect()
        known = await installation.tokens.current()
        named = [it for it in known.values() if name in (it.name, getattr(it, "person", None))]
        if not named:
            raise NotFound(f"There is no token {name!r}. {suggest(name, known)}")
        revoked = [msgspec.structs.replace(each, digest=None) for each in named]
        await installation.publish(*revoked, action("revoke token", name))


def _has_expired(it: Credential) -> bool:
    return isinstance(it, SessionSet) and it.expires <= datetime.now(UTC)


def _document(it: Credential) -> TokenDocument:
    if isinstance(it, TokenSet):
        return TokenDocument(it.name, it.role, it.project, it.time, it.by, None)
    first = it.grants[0]
    return TokenDocument(it.name, first.role, first.project, it.time, it.person, it.expires)
