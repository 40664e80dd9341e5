"""Talks to the identity provider, through Authlib. Its tokens are used once, and never kept."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from headrace_console.sign_on.claims import Claims, combined, lacks_any
from headrace_console.sign_on.login import Login
from headrace_events.config.loopback import is_loopback
from headrace_events.config.oidc import CLIENT_SECRET, is_protected
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_events.system.certificates import trusted_authorities
from headrace_model.errors import HeadraceError

_PATIENCE_SECONDS = 20
_LONGEST_REASON = 300
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


class Provider:
    def __init__(self, settings: Settings, issuer: str) -> None:
        self._settings = settings
        self._issuer = issuer
        self._secrets = SecretStore(settings)
        self._trust = trusted_authorities()

    async def address_for(self, login: Login, callback: str, *, asks_again: bool) -> str:
        """Where the person signs in. `asks_again` is for one who may want another account."""
        async with self._client() as client:
            made = await client.create_authorization_url(
                callback,
                state=login.state,
                nonce=login.nonce,
                code_verifier=login.verifier,
                **({"prompt": "login"} if asks_again else {}),
            )
            return str(made["url"])

    async def claims_for(self, login: Login, callback: str, code: str) -> Claims:
        settings = self._settings
        async with self._client() as client:
            token = await client.fetch_access_token(
                callback, grant_type="authorization_code", code=code, code_verifier=login.verifier
            )
            claims: Claims | None = await client.parse_id_token(token, login.nonce)
            if claims is None:
                raise self._failure("It sent no ID token.")
            wanted = [settings.oidc_name_claim, *(rule.claim for rule in settings.oidc_roles)]
            if "userinfo_endpoint" in client.server_metadata and lacks_any(claims, wanted):
                token["userinfo"] = claims  # by which Authlib checks that it is the same person
                return combined(claims, await client.userinfo(token=token))
            return claims

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Any]:
        """A new one each time, so that rotated keys and secrets need no restart."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                yield await self._discover()
        except TimeoutError:
            raise self._failure(f"It gave no answer in {_PATIENCE_SECONDS} seconds.") from None
        except httpx2.HTTPStatusError as error:
            url, status = error.request.url, error.response.status_code
            raise self._failure(f"{url} answered {status}. Check oidc_issuer.") from None
        except httpx2.HTTPError as error:
            reason = f"It cannot be reached ({str(error) or type(error).__name__})."
            raise self._failure(f"{reason} Check oidc_issuer.") from None
        except (AuthlibBaseError, JoseError) as error:
            raise self._failure(_describe(error.error, error.description)) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._failure("Its answer is not OpenID Connect. Check oidc_issuer.") from None

    async def _discover(self) -> Any:
        secret = self._secrets.all().get(CLIENT_SECRET, "").strip()
        client = OAuth().register(
            "provider",
            client_id=self._settings.oidc_client_id,
            client_secret=secret or None,
            server_metadata_url=f"{self._issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(("openid", *self._settings.oidc_scopes))),
                "code_challenge_method": "S256",
                "verify": self._trust,
                "trust_env": not is_loopback(self._issuer),
                "timeout": _PATIENCE_SECONDS,
            },
        )
        assert client is not None
        metadata = await client.load_server_metadata()
        for name in (*_ENDPOINTS, *metadata.keys() & {"userinfo_endpoint"}):
            if not is_protected(metadata[name]):
                raise self._failure(f"Its {name} is not an https:// URL.")
        methods = metadata.get("token_endpoint_auth_methods_supported", ())
        if secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return client

    def _failure(self, reason: str) -> HeadraceError:
        reason = self._secrets.mask_message(reason)[:_LONGEST_REASON]
        return HeadraceError(f"Signing in through {self._issuer} failed. {reason}")


def _describe(code: str | None, description: str | None) -> str:
    if code in ("invalid_client", "unauthorized_client"):
        return f"It refused the console. Check oidc_client_id and the secret {CLIENT_SECRET!r}."
    if code == "invalid_grant":
        return "It refused the code, which may be old or already used. Sign in again."
    if code == "mismatching_issuer":
        return "It names another issuer. Set oidc_issuer to the `issuer` that it publishes."
    return f"{code}: {description}" if description else f"{code}."
