"""A client of Confluent's Schema Registry, or of any server with its API."""

import time
from base64 import b64encode
from functools import cached_property
from ssl import SSLContext
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from headrace_events.codec.registered_schemas import (
    BodyReader,
    SchemaKey,
    Schemas,
    reader_for,
    refusing,
)
from headrace_events.codec.user_records import SchemaNeeded
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import NO_REGISTRY, REGISTRY_LOGIN, Settings
from headrace_events.system.certificates import trusted_authorities
from headrace_model.bounded_cache import BoundedCache
from headrace_model.errors import Unreachable, UsageError

Answer = TypeVar("Answer")

_CACHED_SCHEMAS = 10_000
_TIMEOUT_SECONDS = 10
_ASK_AGAIN_SECONDS = 60
_DOUBT_SECONDS = 600
# No such subject, version or schema. Any other 404 is from a wrong URL.
_NOT_REGISTERED = (40401, 40402, 40403)
_CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Registered(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Registration(msgspec.Struct):
    id: int


class _Refusal(msgspec.Struct):
    error_code: int = 0
    message: str = ""


class _NotRegistered(Unreachable):
    """The registry itself says that it has no such thing."""


class SchemaRegistry:
    """Whatever a change of settings or some waiting could put right raises Unreachable.

    It holds no connection, as a schema is asked for only once.
    """

    def __init__(self, settings: Settings) -> None:
        self._url = settings.schema_registry
        self._secrets = SecretStore(settings)
        self._schemas = BoundedCache[SchemaKey, BodyReader](_CACHED_SCHEMAS)
        self._missing: set[SchemaKey] = set()
        self._missing_since = 0.0
        self._doubted_since: float | None = None
        self._has_known_a_schema = False

    def at_hand(self) -> Schemas:
        """For `decode_record`. Call it for each batch, so that missing ones are asked for again."""
        if self._missing and time.monotonic() > self._missing_since + _ASK_AGAIN_SECONDS:
            while self._missing:
                self._schemas.take(self._missing.pop())
        return self._schemas

    async def fetch(self, needed: SchemaNeeded) -> None:
        """Afterwards, decoding gives the record's data, or the reason why there is none."""
        id = needed.id
        if self._url in (None, NO_REGISTRY):
            lack = f"A record needs the schema {id} from a schema registry, and none is set."
            if self._url is None and not needed.is_optional:
                raise Unreachable(
                    f"{lack} Set schema_registry to its URL for the trigger service, or to "
                    f"{NO_REGISTRY!r} to make such records dead letters."
                )
            return self._note_missing(needed, f"{lack} Set schema_registry to its URL.")
        try:
            path = f"schemas/{'ids' if isinstance(id, int) else 'guids'}/{id}"
            found = await self._request(path, _Registered)
            references: dict[_Reference, str] = {}
            if (kind := found.schema_type or "AVRO") == "AVRO":
                await self._follow(found, references, set())
        except _NotRegistered as error:
            reason = (
                f"The schema {id}, which a record needs, is missing or incomplete. {error} "
                "Check that schema_registry is the registry that the producer uses."
            )
            if not needed.is_optional and self._may_be_the_wrong_registry():
                raise Unreachable(reason) from None
            return self._note_missing(needed, reason)
        self._has_known_a_schema = True
        return self._schemas.put(id, reader_for(id, kind, found.schema, [*references.values()]))

    async def register(self, subject: str, schema: str) -> int:
        """The schema's id. Registering it again changes nothing."""
        path = f"subjects/{quote(subject, safe='')}/versions"
        return (await self._request(path, _Registration, {"schema": schema})).id

    def _may_be_the_wrong_registry(self) -> bool:
        """That would fail every record. Only for a while, as one stray record looks the same."""
        if self._doubted_since is None:
            self._doubted_since = time.monotonic()
        is_recent = time.monotonic() < self._doubted_since + _DOUBT_SECONDS
        return is_recent and not self._has_known_a_schema

    def _note_missing(self, needed: SchemaNeeded, reason: str) -> None:
        if not self._missing:
            self._missing_since = time.monotonic()
        self._missing.add(key := (needed.id, needed.is_optional))
        self._schemas.put(key, refusing(reason))

    async def _follow(
        self, schema: _Registered, texts: dict[_Reference, str], seen: set[_Reference]
    ) -> None:
        for each in schema.references or ():
            if each not in seen:
                seen.add(each)
                # Old records still need a version that has been deleted, as long as it is kept.
                path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                found = await self._request(f"{path}?deleted=true", _Registered)
                await self._follow(found, texts, seen)
                texts[each] = found.schema

    async def _request(self, path: str, answer: type[Answer], body: Any = None) -> Answer:
        import httpx  # slow to import, and most installations have no registry

        registry = f"The schema registry at {self._url}"
        url = f"{str(self._url).rstrip('/')}/{path}"
        headers = {"accept": f"{_CONTENT_TYPE}, application/json", "content-type": _CONTENT_TYPE}
        try:
            async with httpx.AsyncClient(
                timeout=_TIMEOUT_SECONDS,
                verify=url.startswith("http:") or self._authorities,
                headers=headers | self._login(),
            ) as client:
                response = await client.request("POST" if body else "GET", url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise Unreachable(f"{registry} cannot be reached: {error!r}") from None
        status = response.status_code
        if status in (401, 403):
            raise Unreachable(
                f"{registry} answered {status}, and so refuses the login. Set the secret "
                f"{REGISTRY_LOGIN!r} to USER:PASSWORD, or to a bearer token, that may use /{path}."
            )
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=answer)
            refusal = msgspec.json.decode(response.content, type=_Refusal)
        except ValueError:
            refusal = _Refusal(message="This is not a registry's answer, so check the URL")
        is_missing = status == httpx.codes.NOT_FOUND and refusal.error_code in _NOT_REGISTERED
        said = f"{registry} answered {status} for /{path}. {refusal.message:.300}".rstrip(". ")
        raise (_NotRegistered if is_missing else Unreachable)(f"{said}.")

    @cached_property
    def _authorities(self) -> SSLContext:
        return trusted_authorities()

    def _login(self) -> dict[str, str]:
        try:
            login = self._secrets.all().get(REGISTRY_LOGIN, "").strip()
        except UsageError as error:
            raise Unreachable(str(error)) from None
        if ":" in login:
            basic = b64encode(login.encode(errors="surrogateescape")).decode()
            return {"authorization": f"Basic {basic}"}
        if not (login.isascii() and login.isprintable()):  # httpx's error would quote it
            raise Unreachable(f"The secret {REGISTRY_LOGIN!r} must be one line of ASCII.")
        return {"authorization": f"Bearer {login.removeprefix('Bearer ')}"} if login else {}
