"""Hides secret values in text, in each form that code commonly prints them in."""

import base64
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote, urlsplit

MASK = "***"
# Anything shorter occurs by chance, and masking it would wreck logs and refuse sound results.
SHORTEST = 4
_SENSITIVE_KEY = re.compile(r"pass|secret|token|key|credential|auth", re.IGNORECASE)


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        parts = {part for secret in secrets for part in _parts(secret) if len(part) >= SHORTEST}
        forms = {form for part in parts for form in _forms(part) if len(form) >= SHORTEST}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._forms))) if forms else None

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def finds(self, text: str) -> bool:
        return any(form in text for form in self._forms)

    def safe_length(self, text: str) -> int:
        """How much of a stream can be masked and let go: the rest may be the start of a secret."""
        safe = len(text)
        for form in self._forms:
            start = text.find(form[0], max(0, len(text) - len(form) + 1))
            while start >= 0 and not form.startswith(text[start:]):
                start = text.find(form[0], start + 1)
            safe = min(safe, start) if start >= 0 else safe
        for match in self._pattern.finditer(text) if self._pattern else ():
            if match.start() < safe < match.end():
                return match.start()
        return safe


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the pieces of it that code takes out and uses alone."""
    yield from (secret, secret.strip())
    with suppress(ValueError):
        password = urlsplit(secret.strip()).password or ""
        yield from (password, unquote(password))
    try:
        yield from _sensitive_values(json.loads(secret))
    except (ValueError, RecursionError):
        yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 16)


def _sensitive_values(data: object) -> Iterator[str]:
    for key, value in data.items() if isinstance(data, dict) else ():
        if isinstance(value, str) and _SENSITIVE_KEY.search(key):
            yield from _parts(value)
        yield from _sensitive_values(value)


def _forms(text: str) -> Iterator[str]:
    data = text.encode(errors="surrogateescape")
    yield from (text, repr(text)[1:-1], repr(data)[2:-1], shlex.quote(text).strip("'"), data.hex())
    yield from (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (quote(data), quote(data, safe=""), quote_plus(data))
    # Inside a longer base64 text, such as Basic credentials, it may start at any of three places.
    for shift in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            encoded = encode(b"\0" * shift + data).decode()
            core = encoded[(8 * shift + 5) // 6 : 8 * (shift + len(data)) // 6]
            yield from (core, encoded) if not shift else (core,) if len(core) >= 8 else ()
