"""Hides secret values in text, in each form that code commonly prints them in."""

import base64
import html
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote, urlsplit

MASK = "***"
# Anything shorter occurs by chance, and masking it would wreck logs and refuse sound results.
_SHORTEST = 4
# From this length on, even a part of a secret can be told apart from ordinary text.
_DISTINCTIVE_LENGTH = 8
_SENSITIVE_KEY = re.compile(r"pass|secret|token|key|credential|auth", re.IGNORECASE)
# A password among the `name=value` pairs of a connection string or a URL's query.
_PAIR = re.compile(
    r"""(?:password|passwd|pwd|secret|token|signature|\bsig|(?:api|access|account|secret)[_-]?key)
    \s*=\s*(?:'([^']*)'|"([^"]*)"|\{([^}]*)\}|([^;&\s]*))""",
    re.IGNORECASE | re.VERBOSE,
)
_AUTHORIZATION = re.compile(r"(?:bearer|basic|token) +(\S+)", re.IGNORECASE)
_DISTINCTIVE_LINE = re.compile(r"(?!-----)(.{16,}|[A-Za-z0-9+/=]{8,})")
# What secrets share with ordinary text: a URL up to its password or path, a key's first line,
# a JSON object's first name.
_ORDINARY_START = re.compile(r'[\w+.-]+://([^/:@]*:|[^/@]*/)?|-----[^-]+-----|\{\s*"[^"]*":|')
URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")  # up to the last @, as a password may hold one
_BASE64_LINES = (64, 76)  # as openssl and base64 wrap it
_WINDOW = 65536
_WORD = 4  # the bytes of a C int


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        parts = {part for secret in secrets for part in _parts(secret) if len(part) >= _SHORTEST}
        # Each form, with as much of its start as is enough to mask: messages cut long values.
        self._prefixes = {form: form for part in parts for form in _encodings(part)}
        self._prefixes |= {form: _prefix(form) for part in parts for form in _quotations(part)}
        self._unindexed: set[str] = set()
        self._by_word: dict[int, set[str]] = {}
        for form, prefix in self._prefixes.items():
            self._index(form, _bytes(prefix))

    @property
    def is_empty(self) -> bool:
        return not self._prefixes

    def mask(self, text: str) -> str:
        return _masked(text, self._spans(text))

    def finds(self, text: str) -> bool:
        """Whether a whole secret is in the text. One that was cut short is only ever masked."""
        return any(text.startswith(form, start) for start, form in self._matches(text))

    def release(self, text: str) -> tuple[str, str]:
        """Splits a stream into masked text, and a tail that may be the start of a secret."""
        safe = min((_unfinished_at(text, form) for form in self._prefixes), default=len(text))
        spans = self._spans(text)
        while spans and spans[-1][1] > safe:
            safe = min(safe, spans.pop()[0])
        return _masked(text[:safe], spans), text[safe:]

    def _index(self, form: str, prefix: bytes) -> None:
        # Wherever a form lies in a text, one of its first four words is aligned with the text's.
        if len(prefix) < 2 * _WORD - 1:
            self._unindexed.add(form)
            return
        for shift in range(_WORD):
            self._by_word.setdefault(_words(prefix[shift:])[0], set()).add(form)

    def _matches(self, text: str) -> Iterator[tuple[int, str]]:
        """One pass over the text's words picks the few forms worth a search, of however many."""
        for window in range(0, len(text) if self._prefixes else 0, _WINDOW):
            end = window + _WINDOW
            words = self._by_word.keys() & _words(_bytes(text[window : end + 2 * _WORD]))
            for form in self._unindexed.union(*(self._by_word[word] for word in words)):
                prefix, start = self._prefixes[form], window
                while (start := text.find(prefix, start, end + len(prefix) - 1)) >= 0:
                    yield start, form
                    start += len(form) if text.startswith(form, start) else 1

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """In order, with those that overlap made one."""
        spans: list[tuple[int, int]] = []
        for start, form in sorted(self._matches(text)):
            end = start + _length_shown(text, start, form)
            if spans and start < spans[-1][1]:
                start, earlier_end = spans.pop()
                end = max(end, earlier_end)
            spans.append((start, end))
        return spans


def _masked(text: str, spans: list[tuple[int, int]]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _length_shown(text: str, start: int, form: str) -> int:
    if text.startswith(form, start):
        return len(form)
    return next(at for at, char in enumerate(form) if not text.startswith(char, start + at))


def _unfinished_at(text: str, form: str) -> int:
    start = text.find(form[0], max(0, len(text) - len(form) + 1))
    while start >= 0 and not form.startswith(text[start:]):
        start = text.find(form[0], start + 1)
    return len(text) if start < 0 else start


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _words(data: bytes) -> memoryview:
    return memoryview(data)[: len(data) - len(data) % _WORD].cast("I")


def _prefix(form: str) -> str:
    ordinary = _ORDINARY_START.match(form)
    return form[: (ordinary.end() if ordinary else 0) + _DISTINCTIVE_LENGTH]


def _parts(secret: str) -> Iterator[str]:
    """The secret, and the pieces of it that code takes out and uses alone."""
    yield secret.strip()
    try:
        yield from _sensitive_values(json.loads(secret))
    except (ValueError, RecursionError):
        yield from _passwords(secret.strip())
        yield from filter(_DISTINCTIVE_LINE.fullmatch, map(str.strip, secret.splitlines()))


def _passwords(text: str) -> Iterator[str]:
    """Those in a URL, a connection string or the value of an Authorization header."""
    found = [value for values in _PAIR.findall(text) for value in values]
    with suppress(ValueError):
        found.append(urlsplit(text).password or "")
    if header := _AUTHORIZATION.fullmatch(text):
        found.append(header[1])
    yield from (*found, *map(unquote, found))


def _sensitive_values(data: object, name: str = "") -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _sensitive_values(value, key)
    elif isinstance(data, list):
        for value in data:
            yield from _sensitive_values(value, name)
    elif isinstance(data, str):
        yield from _parts(data) if _SENSITIVE_KEY.search(name) else _passwords(data.strip())


def _quotations(text: str) -> Iterator[str]:
    for quoted in (
        text,
        repr(text)[1:-1],
        repr(f'{text}"')[1:-2],  # near a double quote, repr escapes single ones
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        text.replace("'", "'\\''"),  # as `set -x` shows it
        shlex.quote(text)[1:-1] if "'" in text else text,
    ):
        # Results and values are searched as JSON, which quotes it once more.
        yield from (quoted, json.dumps(quoted, ensure_ascii=False)[1:-1])


def _encodings(text: str) -> Iterator[str]:
    data = text.encode(errors="surrogateescape")
    yield from (repr(data)[2:-1], quote(data), quote(data, safe=""), quote_plus(data))
    yield from (data.hex(), data.hex().upper(), html.escape(text))
    # A mere word may be a name in another case.
    if len(text) >= _DISTINCTIVE_LENGTH and not text.isalpha():
        yield from (text.upper(), text.lower())  # as a database quotes what it takes for a name
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(data).decode()
        # Inside a longer text, such as Basic credentials, it may start at any of three places.
        cores = [
            encode(b"\0" * shift + data)[(8 * shift + 5) // 6 : 8 * (shift + len(data)) // 6]
            for shift in range(3)
        ]
        lines = [
            whole[at : at + width]
            for whole in (cores[0], encode(data))
            for width in _BASE64_LINES
            for at in range(0, len(whole), width)
        ]
        yield from (
            piece.decode() for piece in (*cores, *lines) if len(piece) >= _DISTINCTIVE_LENGTH
        )
