"""The values that the settings of single sign-on may take."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from headrace_events.config.loopback import is_loopback
from headrace_model.errors import UsageError
from headrace_model.names import require_name

CLIENT_SECRET = "oidc_client_secret"  # a secret
_EXAMPLE = '{claim = "groups", value = "data-team", role = "operator"}'
_UNVERIFIED_ADDRESSES = ("upn", "preferred_username", "unique_name", "mail", "emails")
_Text = Annotated[str, Meta(min_length=1)]


class RoleRule(Struct, frozen=True, forbid_unknown_fields=True):
    """Whoever has this value in this claim gets the role, in one project or in all."""

    claim: _Text
    value: _Text | bool
    role: Literal["viewer", "operator", "admin"]
    project: str | None = None


def parse_roles(value: object, where: str) -> tuple[RoleRule, ...]:
    """A variable gives them as JSON."""
    try:
        given = msgspec.json.decode(value) if isinstance(value, str) else value
        rules = msgspec.convert(given, tuple[RoleRule, ...])
        for rule in rules:
            _check(rule)
    except (msgspec.DecodeError, UsageError) as error:
        raise UsageError(
            f"{where} must be a list of rules such as {_EXAMPLE}, in JSON if it is a variable. "
            f"{str(error).rstrip('.')}."
        ) from None
    return rules


def _check(rule: RoleRule) -> None:
    """Refuses the usual rules that would match nobody."""
    value = str(rule.value)
    if rule.project is not None:
        require_name("project", rule.project)
    if "*" in value:
        raise UsageError(
            f"A value is compared whole, so {value!r} is no pattern. For every address of a "
            "domain, write '@example.com'"
        )
    if rule.claim == "email" and "@" not in value:
        raise UsageError(f"{value!r} is no address. For all of a domain, write {'@' + value!r}")
    if rule.claim in _UNVERIFIED_ADDRESSES and value.startswith("@"):
        raise UsageError(
            f"A domain such as {value!r} is matched only in the claim 'email', which the "
            "provider verifies. Use that claim, or a group"
        )


def parse_issuer(value: object, where: str) -> str:
    """The error leaves the value out, as it may hold a password."""
    if not (isinstance(value, str) and re.fullmatch(r"[^\s@?#]+", value) and is_protected(value)):
        raise UsageError(
            f"{where} must be an https:// URL with no login or query, such as "
            "https://login.example.com/realms/staff. Plain http:// is only for loopback."
        )
    return value.removesuffix("/.well-known/openid-configuration")


def is_protected(url: str) -> bool:
    """Whether nobody on the network can read or change what is sent there."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))
