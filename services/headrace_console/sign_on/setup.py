"""Checks the settings of single sign-on as the console starts. The provider is not asked yet."""

from typing import TYPE_CHECKING

from headrace.extras import importing
from headrace_events.config.settings import Settings
from headrace_model.errors import UsageError

if TYPE_CHECKING:
    from headrace_console.sign_on.provider import Provider

_REQUIRED = ("oidc_issuer", "oidc_client_id", "oidc_roles")


def provider_in(settings: Settings) -> "Provider | None":
    missing = [name for name in _REQUIRED if not getattr(settings, name)]
    if len(missing) == len(_REQUIRED):
        return None
    if missing or not settings.oidc_issuer:
        raise UsageError(
            f"Single sign-on also needs {' and '.join(missing)}. "
            "See docs/reference/platform/single-sign-on.md."
        )
    with importing("oidc"):
        from headrace_console.sign_on.provider import Provider
    return Provider(settings, settings.oidc_issuer)
