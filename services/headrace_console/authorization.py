"""Who is calling, and what they may see and do."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from fastapi import Depends, Request

from headrace.client.async_client import AsyncClient
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.installation.tokens import ROLES, SIGN_IN, Role, digest_of_secret
from headrace_events.messages.operations import TokenSet
from headrace_model.errors import Forbidden, Unreachable

_REFRESH_SECONDS = 3


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    digest: str
    history: History  # as far as this caller may see it

    @property
    def project(self) -> str | None:
        return self.history.only_project

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class TokenLookup:
    """The tokens on the bus, and the one in this process's sign-in link."""

    def __init__(self, installation: Installation, history: History, link: str | None) -> None:
        self._tokens = installation.tokens
        self._history = history
        self._link = link and digest_of_secret(link)
        self._known: dict[str | None, TokenSet] | None = None

    async def identify(self, secret: str) -> Caller | None:
        return await self.by_digest(digest_of_secret(secret))

    async def by_digest(self, digest: str) -> Caller | None:
        """Only digests are compared, so the time that this takes says nothing of a secret."""
        if digest == self._link:
            return Caller(SIGN_IN, "admin", digest, self._history)
        token = (await self._current()).get(digest)
        if token is None or token.role not in ROLES:
            return None
        return Caller(token.name, token.role, digest, self._history.limited_to(token.project))

    async def require_valid(self, caller: Caller) -> None:
        """For an answer that takes long."""
        if await self.by_digest(caller.digest) is None:
            raise Forbidden(f"The token {caller.name!r} was revoked.")

    async def _current(self) -> dict[str | None, TokenSet]:
        """In an outage, those last read: /metrics is most wanted then."""
        try:
            async with asyncio.timeout(_REFRESH_SECONDS if self._known is not None else None):
                self._known = {it.digest: it for it in (await self._tokens.current()).values()}
        except (TimeoutError, Unreachable):
            if self._known is None:
                raise
        return self._known


@cache  # FastAPI runs a dependency once a request, if it is the same function
def requires(role: Role, all_projects: bool) -> Callable[[Request], Awaitable[Caller]]:
    async def check(request: Request) -> Caller:
        caller: Caller = request.state.caller
        if not caller.may(role):
            raise Forbidden(
                f"That takes the role {role}, and the token {caller.name!r} has {caller.role}."
            )
        if caller.project is not None:
            if all_projects:
                raise Forbidden(
                    f"That concerns every project, and the token {caller.name!r} is limited to "
                    f"{caller.project!r}."
                )
            await caller.history.catch_up(topics.DEPLOYMENTS)
        return caller

    check.__doc__ = f"Role: {role}{', with no project limit' if all_projects else ''}."
    return check


Viewer = Annotated[Caller, Depends(requires("viewer", False))]
Operator = Annotated[Caller, Depends(requires("operator", False))]
# For what belongs to no one project.
UnlimitedViewer = Annotated[Caller, Depends(requires("viewer", True))]


async def _client(request: Request, caller: Viewer) -> AsyncClient:
    return AsyncClient.over(request.app.state.installation, caller.history, caller.name)


Client = Annotated[AsyncClient, Depends(_client)]
