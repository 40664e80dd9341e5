"""Begins and ends sessions. They are on the bus beside the tokens, so every console knows them."""

from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec

from headrace.client.audit import acting_as, action
from headrace_console.sign_on.claims import Claims, admit
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import Installation
from headrace_events.installation.tokens import Credential, digest_of_secret, new_secret
from headrace_events.messages.operations import SessionSet
from headrace_events.messages.payloads import digest_of

# Their names are used again, so the topic grows with people and not with sign-ins.
SESSIONS_PER_PERSON = 10


def digest_of_rules(settings: Settings) -> str:
    """A console honours only the sessions that its own settings would have given."""
    provider = settings.oidc_issuer, settings.oidc_client_id
    return digest_of(msgspec.json.encode((provider, settings.oidc_name_claim, settings.oidc_roles)))


async def begin(installation: Installation, claims: Claims) -> str:
    """Gives the secret for the cookie. Raises Forbidden if the person gets no role."""
    settings = installation.settings
    person, grants = admit(claims, settings.oidc_roles, settings.oidc_name_claim)
    name = _name_for(person, await installation.tokens.current())
    now, secret = datetime.now(UTC), new_secret()
    expires, rules = now + settings.oidc_session, digest_of_rules(settings)
    session = SessionSet(name, now, person, expires, grants, rules, digest_of_secret(secret))
    acting_as.set(person)
    detail = f"{', '.join(map(str, grants))}; subject {claims['sub']!r}"
    await installation.publish(session, action("sign in", name, None, detail))
    return secret


async def end(installation: Installation, session: SessionSet) -> None:
    acting_as.set(session.person)
    ended = msgspec.structs.replace(session, digest=None)
    await installation.publish(ended, action("sign out", session.name))


def _name_for(person: str, known: Mapping[str, Credential]) -> str:
    """A free one, or else the oldest session's. No token's name has a colon."""
    names = [f"{person}:{number}" for number in range(1, SESSIONS_PER_PERSON + 1)]
    free = (name for name in names if name not in known)
    return next(free, None) or min(names, key=lambda name: known[name].time)
