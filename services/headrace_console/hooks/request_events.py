"""The event that a genuine request stands for. This does no I/O."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs

import msgspec

from headrace_console.hooks.signatures import Headers, standard_header
from headrace_events.codec.user_records import decode_body
from headrace_events.messages.work import Event
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import require_label
from headrace_model.triggers import KEPT_HEADERS, Webhook


def event_of(
    hook: Webhook, keys: Sequence[bytes], headers: Headers, body: bytes, now: datetime
) -> Event:
    """Its id is the same for a redelivery. Raises BadValue."""
    data, json = _decode(body, headers.get("content-type", "").lower())
    limits.require_size("The body", len(json), limits.WEBHOOK_BYTES)
    kept = {
        name: raw.decode(errors="backslashreplace")
        for name, raw in ((name, value.encode("latin-1")) for name, value in headers.items())
        if KEPT_HEADERS.fullmatch(name) and not any(key in raw for key in keys)
    }
    id = require_label("A delivery's id", _delivery_id(hook, headers, kept, body, data))
    return Event(id, Webhook.event_kind, hook.name, msgspec.Raw(json), now, headers=kept)


def _delivery_id(hook: Webhook, headers: Headers, kept: Headers, body: bytes, data: Any) -> str:
    """Only from what is signed, or a captured request could be sent again under a new id."""
    match hook.signature, data:
        case "standard", _:
            return standard_header(headers, "id")
        case "stripe", {"id": str(id)}:  # other fields may differ between two attempts
            return id
        case "token", _:
            return kept.get("idempotency-key") or kept.get("webhook-id") or secrets.token_hex(16)
    return hashlib.sha256(body).hexdigest()[:32]


def _decode(body: bytes, content_type: str) -> tuple[Any, bytes]:
    if not body:
        return None, b"null"
    # `curl -d` calls JSON a form too.
    is_form = content_type.startswith("application/x-www-form-urlencoded")
    if not is_form or body.lstrip().startswith((b"{", b"[")):
        return decode_body(body, content_type, "The body")
    try:
        fields = parse_qs(body.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise BadValue("The form is not in UTF-8. Send it in that.") from None
    data = {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
    match data:
        case {"payload": str(payload)} if len(data) == 1 and payload.startswith("{"):
            return decode_body(payload.encode(), "", "The form's payload")  # as GitHub sends it
    return data, msgspec.json.encode(data)
