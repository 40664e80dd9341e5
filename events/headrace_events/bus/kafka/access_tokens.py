"""Tokens for SASL's OAUTHBEARER: from an OAuth provider, or signed for Amazon MSK.

aiokafka asks for one with each new connection, and leaves keeping and renewing them to us.
"""

import asyncio
import logging
import math
import re
import ssl
from abc import abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from headrace_events.bus.kafka.aiokafka_internals import notice_refusal
from headrace_events.config.settings import Password
from headrace_events.system.aio import monotonic
from headrace_model.errors import UsageError

if TYPE_CHECKING:
    import httpx

_FETCH_SECONDS = 4  # within the time that a first connection has
_PAUSE_SECONDS = 1  # aiokafka would otherwise ask again fifty times a second
_UNSTATED_SECONDS = 60
# A signature lasts for 15 minutes, but the credentials behind it may have only five left.
_AWS_SECONDS = 300
_IS_SIGNING = ContextVar("is_signing", default=False)
# By RFC 6749's error code. The rest of an answer is not shown, as it might quote the request.
_ADVICE = {
    "invalid_client": "Check kafka_username and kafka_password, the client's id and secret.",
    "invalid_scope": "Check kafka_oauth_scope.",
    "invalid_request": "Check kafka_oauth_scope and kafka_oauth_audience. It may require one.",
    "access_denied": "Check kafka_oauth_audience, and that this client may ask for it.",
    "unauthorized_client": "Allow this client the client credentials grant.",
    "unsupported_grant_type": "Allow this client the client credentials grant.",
}


class NoToken(KafkaConnectionError):  # type: ignore[misc]
    """aiokafka takes this kind of error for a failed connection, and tries again."""


class AccessTokens(AbstractTokenProvider):  # type: ignore[misc]
    """One token for all connections, renewed after half of its life."""

    mechanism: str
    refusal: str  # what to say when a broker refuses one

    def __init__(self) -> None:
        self.failure: str | None = None  # why there is no token, while there is none
        self._token = ""
        self._asked_at = self._renew_at = self._expires_at = -math.inf
        self._renewing = asyncio.Lock()

    async def token(self) -> str:
        notice_refusal()
        async with self._renewing:
            if monotonic() >= self._renew_at:
                await self._renew()
        if self.failure:
            raise NoToken(self.failure)
        return self._token

    def distrust(self) -> None:
        """A broker may refuse a token before its time, as when the provider's keys change."""
        self._renew_at = min(self._renew_at, self._asked_at + _PAUSE_SECONDS)

    async def _renew(self) -> None:
        self._asked_at = monotonic()
        try:
            token, seconds = await self._fetch()
        except NoToken as error:
            self._renew_at = monotonic() + _PAUSE_SECONDS
            self.failure = error.args[0] if monotonic() >= self._expires_at else None
        else:
            self._token, self.failure = Password(token), None
            self._renew_at = self._asked_at + seconds / 2
            self._expires_at = self._asked_at + seconds

    @abstractmethod
    async def _fetch(self) -> tuple[str, float]:
        """A new token, and the seconds for which it is good."""


class _Granted(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] | None = None


class ClientCredentials(AccessTokens):
    mechanism = "OAUTHBEARER"

    def __init__(
        self,
        url: str,
        client: str,
        secret: str,
        parameters: Mapping[str, str | None],
        extensions: Mapping[str, str],
        tls: ssl.SSLContext,
    ) -> None:
        super().__init__()
        self._url = url
        self._client = client
        self._secret = Password(secret)
        self._is_secret_in_form = False
        self._form = {"grant_type": "client_credentials"}
        self._form |= {name: value for name, value in parameters.items() if value}
        self._extensions = extensions
        self._tls = tls
        self.refusal = (
            f"it refused the token that {url} gave to {client!r}. Check kafka_oauth_scope, "
            "kafka_oauth_audience and kafka_oauth_extensions, and that the broker expects this "
            "issuer."
        )

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    async def _fetch(self) -> tuple[str, float]:
        import httpx

        where = f"the kafka_oauth_token_url {self._url}"
        # Plain HTTP is for this machine only, so it must not go through a proxy.
        may_use_proxy = self._url.startswith("https:")
        try:
            async with (
                asyncio.timeout(_FETCH_SECONDS),
                httpx.AsyncClient(verify=self._tls, trust_env=may_use_proxy) as web,
            ):
                answer = await self._ask(web)
        except TimeoutError:
            raise NoToken(f"{where} gave no answer in {_FETCH_SECONDS} s.") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise NoToken(
                    f"the certificate of {where} is not trusted, or is for another name. "
                    "For a private authority, add it to kafka_ca_file."
                ) from None
            raise NoToken(f"{where} cannot be reached ({type(error).__name__}).") from None
        if not answer.is_success:
            code = _error_code(answer)
            raise NoToken(
                f"{where} gave {self._client!r} no token ({code or f'HTTP {answer.status_code}'}). "
                + _ADVICE.get(code, "Check that it is the provider's token endpoint, and works.")
            )
        try:
            granted = msgspec.json.decode(answer.content, type=_Granted, strict=False)
        except ValueError:
            raise NoToken(
                f"{where} answered with no access token. Check that it is the token endpoint."
            ) from None
        return granted.access_token, granted.expires_in or _UNSTATED_SECONDS

    async def _ask(self, web: "httpx.AsyncClient") -> "httpx.Response":
        """A provider may take the secret only by HTTP Basic, or only in the form."""
        first = await self._post(web, in_form=self._is_secret_in_form)
        if _error_code(first) not in ("invalid_client", "invalid_request"):
            return first
        second = await self._post(web, in_form=not self._is_secret_in_form)
        if second.is_success:
            self._is_secret_in_form = not self._is_secret_in_form
        return second if second.is_success or _error_code(first) == "invalid_client" else first

    async def _post(self, web: "httpx.AsyncClient", *, in_form: bool) -> "httpx.Response":
        if in_form:
            form = self._form | {"client_id": self._client, "client_secret": self._secret}
            return await web.post(self._url, data=form)
        login = quote(self._client, safe=""), Password(quote(self._secret, safe=""))
        return await web.post(self._url, data=self._form, auth=login)


def _error_code(answer: "httpx.Response") -> str:
    """One that we have advice for, or else empty. Providers word a 401 in their own ways."""
    said = answer.text if answer.status_code in (400, 401, 403) else ""
    code = next((each for each in _ADVICE if f'"{each}"' in said), "")
    is_unknown_client = answer.status_code == 401 and code in ("", "access_denied")
    return "invalid_client" if is_unknown_client else code


class MskSignatures(AccessTokens):
    """With no access key, AWS's library looks for credentials in its usual places."""

    mechanism = "AWS_MSK_IAM"

    def __init__(self, region: str, key: str | None, secret: str | None, role: str | None) -> None:
        super().__init__()
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError as error:
            raise UsageError(
                f"AWS_MSK_IAM needs the 'msk' extra, which is not installed here ({error}). "
                'From a clone of Headrace: pip install ".[msk]"'
            ) from None
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("botocore"):
                logging.getLogger(name).addFilter(_is_not_of_signing)
        self._signer = MSKAuthTokenProvider
        self._region, self._key, self._secret, self._role = region, key, secret, role
        who = role or (f"the access key {key}" if key else "this process's AWS credentials")
        self.refusal = (
            f"it refused the signature of {who} for {region}. Check the credentials, "
            "kafka_aws_region, this machine's clock, and that IAM allows kafka-cluster:Connect."
        )

    async def _fetch(self) -> tuple[str, float]:
        try:
            token = await asyncio.wait_for(asyncio.to_thread(self._sign), _FETCH_SECONDS)
        except TimeoutError:
            raise NoToken(f"AWS gave no credentials in {_FETCH_SECONDS} s.") from None
        return token, _AWS_SECONDS

    def _sign(self) -> str:
        from botocore.credentials import CredentialProvider

        _IS_SIGNING.set(True)  # in this thread's own copy of the context
        try:
            credentials = self._credentials()
        except NoToken:
            raise
        except Exception as error:
            # Only its kind, as its text may quote a file of credentials or a program's output.
            code = (getattr(error, "response", None) or {}).get("Error", {}).get("Code")
            kind = code if re.fullmatch(r"[\w.]{1,60}", code or "") else type(error).__name__
            what = f"assume the kafka_aws_role_arn {self._role}" if self._role else "be read"
            raise NoToken(f"the AWS credentials could not {what} ({kind}).") from None
        provider = CredentialProvider()
        provider.load = lambda: credentials
        token, _ = self._signer.generate_auth_token_from_credentials_provider(
            self._region, provider
        )
        return str(token)

    def _credentials(self) -> Any:
        """The signer's own look-ups take no access key, and ask STS in no particular region."""
        import boto3
        from botocore.credentials import Credentials

        session = boto3.Session(self._key, self._secret, region_name=self._region)
        found = session.get_credentials()
        frozen = found and found.get_frozen_credentials()
        if not (frozen and frozen.access_key and frozen.secret_key):
            raise NoToken(
                "AWS_MSK_IAM found no AWS credentials. Give this process a role, or set "
                "kafka_username and kafka_password to an access key's id and secret."
            )
        if not self._role:
            return frozen
        role = session.client("sts").assume_role(RoleArn=self._role, RoleSessionName="headrace")
        parts = ("AccessKeyId", "SecretAccessKey", "SessionToken")
        return Credentials(*(role["Credentials"][each] for each in parts))


def tokens_of(options: Mapping[str, Any]) -> AccessTokens | None:
    """Among aiokafka's options for a connection."""
    return options.get("sasl_oauth_token_provider")


def _is_not_of_signing(record: logging.LogRecord) -> bool:
    # At the debug level, botocore logs a role's credentials and every part of the token.
    return not _IS_SIGNING.get()
