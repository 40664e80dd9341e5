"""Who a person is and what they may do, given the provider's claims. There is no I/O here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace_events.config.oidc import RoleRule
from headrace_events.installation.tokens import ROLES, Role
from headrace_events.messages.operations import Grant
from headrace_model.errors import Forbidden

Claims = Mapping[str, Any]

_LONGEST_NAME = 255
# Many providers let anyone type these in, and say in a second claim whether they checked.
_PROOFS = {"email": "email_verified", "phone_number": "phone_number_verified"}


def admit(
    claims: Claims, rules: Sequence[RoleRule], name_claim: str
) -> tuple[str, tuple[Grant, ...]]:
    """The person's name and grants. Raises Forbidden if no rule matches."""
    name = _name(claims, name_claim)
    if grants := _widest([rule for rule in rules if _matches(rule, claims)]):
        return name, grants
    reasons = [_why_unused(claims, claim) for claim in dict.fromkeys(it.claim for it in rules)]
    raise Forbidden(
        f"You are {name}, and no rule in oidc_roles gives you a role. {''.join(reasons)}"
        "Ask whoever runs Headrace for access."
    )


def lacks_any(claims: Claims, wanted: Iterable[str]) -> bool:
    return any(_trusted(claims, claim) is None for claim in wanted)


def combined(of_id_token: Claims, of_user_info: Claims) -> Claims:
    """The ID token's win. A proof counts only for the value that it came with."""
    claims = {**of_user_info, **of_id_token}
    for claim, proof in _PROOFS.items():
        sources = [it for it in (of_id_token, of_user_info) if it.get(claim) == claims.get(claim)]
        claims[proof] = next((it[proof] for it in sources if proof in it), None)
    return claims


def _name(claims: Claims, name_claim: str) -> str:
    for name in (_trusted(claims, name_claim), claims.get("sub")):
        if not (isinstance(name, str) and name.isprintable() and name == name.strip()):
            continue
        # The audit trail and approvals must not take a person for a token.
        if 0 < len(name) <= _LONGEST_NAME and not name.startswith("token "):
            return name
    raise Forbidden(f"The provider gave no usable name in the claims {name_claim!r} and 'sub'.")


def _matches(rule: RoleRule, claims: Claims) -> bool:
    found = _trusted(claims, rule.claim)
    values = [_as_text(each) for each in (found if isinstance(found, list) else [found])]
    wanted = _as_text(rule.value)
    if rule.claim != "email":
        return wanted in values
    # As bytes, since str.lower() turns some other letters into ASCII ones.
    addresses = [each.encode(errors="replace").lower() for each in values]
    lowered = wanted.encode().lower()
    is_domain = lowered.startswith(b"@")
    return any(it.endswith(lowered) if is_domain else it == lowered for it in addresses)


def _as_text(value: object) -> str:
    if isinstance(value, int):
        return str(value).lower()
    return value if isinstance(value, str) else ""


def _widest(matched: Sequence[RoleRule]) -> tuple[Grant, ...]:
    """The highest role in all projects, and then in each project where it is higher still."""
    roles: dict[str | None, Role] = {}
    for rule in matched:
        roles[rule.project] = max(rule.role, roles.get(rule.project, rule.role), key=ROLES.index)
    if (everywhere := roles.pop(None, None)) is None:
        return tuple(Grant(role, project) for project, role in roles.items())
    higher = ROLES[ROLES.index(everywhere) + 1 :]
    return Grant(everywhere), *(Grant(role, it) for it, role in roles.items() if role in higher)


def _trusted(claims: Claims, claim: str) -> Any:
    if claim in _PROOFS and _as_text(claims.get(_PROOFS[claim])) != "true":
        return None
    return _value(claims, claim)


def _value(claims: Claims, claim: str) -> Any:
    """A name with dots is a claim of its own, such as a URL, or else a path into one."""
    if claim in claims:
        return claims[claim]
    for name, inner in claims.items():
        if isinstance(inner, Mapping) and claim.startswith(f"{name}."):
            return _value(inner, claim.removeprefix(f"{name}."))
    return None


def _why_unused(claims: Claims, claim: str) -> str:
    if _value(claims, claim) is None:
        return f"The provider sent no claim {claim!r}. "
    if _trusted(claims, claim) is None:
        return f"The provider has not verified your {claim!r}. "
    return ""
