"""Who is calling, and what they may see and do."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Annotated

from fastapi import Depends, Request

from headrace.client.async_client import AsyncClient
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.installation.tokens import ROLES, SIGN_IN, Credential, Role, digest_of_secret
from headrace_events.messages.operations import Grant, SessionSet
from headrace_model.errors import Forbidden, Unreachable

_REFRESH_SECONDS = 3


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    digest: str
    history: History  # as far as this caller may see it
    session: SessionSet | None = None  # of a person, who came by single sign-on

    def __str__(self) -> str:
        return self.name if self.session else f"the token {self.name!r}"

    @property
    def grant(self) -> Grant:
        return Grant(self.role, self.project)

    @property
    def grants(self) -> tuple[Grant, ...]:
        """All that the caller can choose from."""
        return self.session.grants if self.session else (self.grant,)

    @property
    def project(self) -> str | None:
        return self.history.only_project

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def with_role_hint(self, refusal: str) -> str:
        """What one of a person's roles cannot find or do, another may."""
        if len(self.grants) == 1:
            return refusal
        return (
            f"{refusal} You are working as {self.grant}, and can change that by clicking your "
            "role at the top of the page."
        )


class TokenLookup:
    """The tokens and sessions on the bus, and the token in this process's sign-in link."""

    def __init__(
        self, installation: Installation, history: History, link: str | None, rules: str | None
    ) -> None:
        """`rules` are those of the sessions to honour."""
        self._tokens = installation.tokens
        self._history = history
        self._link = link and digest_of_secret(link)
        self._rules = rules
        self._known: dict[str | None, Credential] | None = None

    async def identify(self, secret: str) -> Caller | None:
        """By a token. A session is only for the cookie that it was put in."""
        caller = await self.identify_browser(secret, None)
        return None if caller is None or caller.session else caller

    async def identify_browser(self, secret: str, project: str | None) -> Caller | None:
        """`project` chooses among a session's grants."""
        return await self._by_digest(digest_of_secret(secret), project) if secret else None

    async def require_valid(self, caller: Caller) -> None:
        """For an answer that takes long."""
        if await self._by_digest(caller.digest, caller.project) is None:
            if caller.session:
                raise Forbidden(f"The session of {caller.name} has ended.")
            raise Forbidden(f"The token {caller.name!r} was revoked.")

    async def _by_digest(self, digest: str, project: str | None) -> Caller | None:
        """Only digests are compared, so the time that this takes says nothing of a secret."""
        if digest == self._link:
            return Caller(SIGN_IN, "admin", digest, self._history)
        if (found := (await self._current()).get(digest)) is None:
            return None
        if not isinstance(found, SessionSet):
            name, grant, session = found.name, Grant(found.role, found.project), None
        elif found.rules == self._rules and datetime.now(UTC) < found.expires:
            chosen = (each for each in found.grants if each.project == project)
            name, grant, session = found.person, next(chosen, found.grants[0]), found
        else:
            return None
        if grant.role not in ROLES:
            return None
        return Caller(name, grant.role, digest, self._history.limited_to(grant.project), session)

    async def _current(self) -> dict[str | None, Credential]:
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
            refusal = f"That takes the role {role}, and {caller} has {caller.role}."
            raise Forbidden(caller.with_role_hint(refusal))
        if caller.project is not None:
            if all_projects:
                limit = f"{caller} is limited to {caller.project!r}"
                raise Forbidden(caller.with_role_hint(f"That concerns every project, and {limit}."))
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
