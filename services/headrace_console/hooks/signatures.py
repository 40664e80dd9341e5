"""Whether a request is from a sender that knows the hook's secret. This does no I/O."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeAlias

from headrace_model.errors import UsageError
from headrace_model.triggers import Webhook

# Names are in lower case, and values are their bytes as Latin-1.
Headers: TypeAlias = Mapping[str, str]

_TOLERANCE_SECONDS = 300


class NotGenuine(Exception):
    """Its message goes to whoever sent the request, so it says nothing of the secret."""


def keys_in(secret: str, hook: Webhook) -> list[bytes]:
    """One for each line, so that an old and a new secret both hold while a sender changes over."""
    lines = [line.strip() for line in secret.splitlines() if line.strip()]
    if hook.signature != "standard":
        keys = [line.encode(errors="surrogateescape") for line in lines]
    else:
        try:
            keys = [_from_base64(line.removeprefix("whsec_")) for line in lines]
        except ValueError:
            raise UsageError(
                f"The secret {hook.secret!r} is not base64, as Standard Webhooks need. Use the "
                "sender's, which starts with whsec_, or choose the sender's kind of `signature`."
            ) from None
    if not (keys and all(keys)):
        raise UsageError(f"The secret {hook.secret!r} is empty. Give it the sender's secret.")
    return keys


def verify(
    hook: Webhook, keys: Sequence[bytes], headers: Headers, body: bytes, now: datetime
) -> None:
    """Raises NotGenuine."""
    timestamp = _CHECKS[hook.signature](keys, headers, body)
    if timestamp is None:
        return
    if not re.fullmatch("[0-9]{1,12}", timestamp):
        raise NotGenuine("The signature's timestamp must be whole seconds since 1970.")
    if abs(now.timestamp() - int(timestamp)) > _TOLERANCE_SECONDS:
        raise NotGenuine(
            "The signature's timestamp is more than 5 minutes from now. "
            "Sign each attempt anew, and check both clocks."
        )


def standard_header(headers: Headers, name: str) -> str:
    """Svix, from which the standard came, sends the same headers under its own name."""
    return headers.get(f"webhook-{name}") or _required(headers, f"svix-{name}", f"webhook-{name}")


def _standard(keys: Sequence[bytes], headers: Headers, body: bytes) -> str:
    given, id, timestamp = (standard_header(headers, it) for it in ("signature", "id", "timestamp"))
    signed = f"{id}.{timestamp}.".encode("latin-1") + body
    _require_match((b"v1," + b64encode(_mac(key, signed)) for key in keys), given.split())
    return timestamp


def _github(keys: Sequence[bytes], headers: Headers, body: bytes) -> None:
    given = _required(headers, "x-hub-signature-256")
    _require_match((f"sha256={_mac(key, body).hex()}".encode() for key in keys), [given])


def _stripe(keys: Sequence[bytes], headers: Headers, body: bytes) -> str:
    parts = [each.strip() for each in _required(headers, "stripe-signature").split(",")]
    timestamp = next((each.removeprefix("t=") for each in parts if each.startswith("t=")), "")
    signed = f"{timestamp}.".encode("latin-1") + body
    _require_match((f"v1={_mac(key, signed).hex()}".encode() for key in keys), parts)
    return timestamp


def _token(keys: Sequence[bytes], headers: Headers, body: bytes) -> None:
    scheme, _, credential = headers.get("authorization", "").partition(" ")
    given = [headers["x-gitlab-token"]] if "x-gitlab-token" in headers else []
    if scheme.lower() == "bearer":
        given.append(credential.strip())
    elif scheme.lower() == "basic":  # for senders that can be given only a URL
        with suppress(ValueError):
            given.append(b64decode(credential).partition(b":")[2].decode("latin-1"))
    if not given:
        raise NotGenuine("Send the hook's secret, as in `Authorization: Bearer SECRET`.")
    _require_match(keys, given, "token")


# Each gives the timestamp that was signed, if there is one.
_CHECKS: dict[str, Callable[[Sequence[bytes], Headers, bytes], str | None]] = {
    "standard": _standard,
    "github": _github,
    "stripe": _stripe,
    "token": _token,
}


def _required(headers: Headers, name: str, called: str | None = None) -> str:
    if not (value := headers.get(name)):
        raise NotGenuine(f"The request has no {called or name} header.")
    return value


def _require_match(
    expected: Iterable[bytes], given: Iterable[str], what: str = "signature"
) -> None:
    # Digests are compared, so that the time taken does not even tell a token's length.
    ours = [hashlib.sha256(each).digest() for each in expected]
    theirs = [hashlib.sha256(each.encode("latin-1")).digest() for each in given]
    if not any(hmac.compare_digest(a, b) for a in ours for b in theirs):
        raise NotGenuine(f"The {what} does not match. Check that both ends have the same secret.")


def _mac(key: bytes, signed: bytes) -> bytes:
    return hmac.digest(key, signed, "sha256")


def _from_base64(text: str) -> bytes:
    return b64decode(text + "=" * (-len(text) % 4), validate=True)
