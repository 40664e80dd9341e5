"""Reads a document field by field, and notices every field that nothing has read.

A mistake is recorded and reading goes on, so one pass finds them all and still gives the graph.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from headrace.databricks.parsing.documents import MAX_VALUES, Value
from headrace.databricks.parsing.unsupported_fields import DISPENSABLE, REFUSED, UNUSED
from headrace_model import limits
from headrace_model.errors import DefinitionError, UsageError, listed, suggest

_INTEGER = re.compile(r"(-?\d{1,18})(\.0*)?")  # generators write 1.0
MAX_TEXT = 32 * limits.MIB
_MAX_LISTED = 8


class Diagnostics:
    def __init__(self) -> None:
        self.errors: list[str] = []
        self._warnings: dict[str, dict[str, str]] = {}  # by message: each name's first line

    def error(self, problem: str, where: str) -> None:
        self.errors.append(f"{where}: {problem}")

    def warn(self, message: str, name: str, where: str) -> None:
        """Each message is shown once, with all the names that it is about in place of its `{}`."""
        self._warnings.setdefault(message, {}).setdefault(name, where)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{next(iter(names.values()))}: {message.replace('{}', listed([*names], _MAX_LISTED))}"
            for message, names in self._warnings.items()
        ]


class Reader:
    """Reads one bundle or file. `substitute` fills in variables, or raises UsageError."""

    def __init__(self, diagnostics: Diagnostics, substitute: Callable[[Value], Value]) -> None:
        self.diagnostics = diagnostics
        self.substitute = substitute
        self.opened: dict[int, Field] = {}
        self._values = 0
        self._characters = 0

    def count(self, value: Value) -> None:
        """Variables and aliases can multiply small files into something too large to hold."""
        self._values += 1
        self._characters += len(value.data) if isinstance(value.data, str) else 0
        if self._values > 4 * MAX_VALUES or self._characters > MAX_TEXT:
            raise TooLarge(
                "With variables and aliases expanded, the jobs are past the limit of "
                f"{4 * MAX_VALUES:,} values or {limits.describe_size(MAX_TEXT)} of text.",
                value.where,
            )

    def finish(self) -> None:
        for field in self.opened.values():
            field.report_unread()


class TooLarge(DefinitionError):
    """Unlike other mistakes, this stops the reader."""


class Field:
    """One value, read as the type that is asked for. False if it is absent, null or in error."""

    def __init__(self, value: Value, name: str, reader: Reader) -> None:
        self.name = name
        self.where = value.where
        self.file = value.file
        self.has_failed = False
        self._reader = reader
        self._read: dict[str, Field | None] = {}
        self._items: list[Field] | None = None
        self._value = value._replace(data=None)
        with self.reporting():
            self._value = reader.substitute(value)
        if value.conflict and value.data is not None:
            self.error(value.conflict)
        if value.data is not None:
            reader.count(self._value)

    def __bool__(self) -> bool:
        return self._value.data is not None and not self.has_failed

    def __getitem__(self, key: str) -> Field:
        if self._expect(dict, "a mapping of names to values"):
            self._reader.opened[id(self)] = self
        if (field := self._read.get(key)) is None:
            self._read[key] = field = Field(self._value.at(key), key, self._reader)
            field.has_failed |= self.has_failed and not self._value.entries
        return field

    def has(self, key: str) -> bool:
        return self._value.at(key).data is not None

    @property
    def names(self) -> list[str]:
        return list(self._value.entries)

    def written(self, key: str) -> str | None:
        """As it stands in the file, with no substitution and no check."""
        return data if isinstance(data := self._value.at(key).data, str) else None

    def unread(self) -> list[str]:
        return [
            key
            for key in self.names
            if key not in self._read and self._value.at(key).data not in (None, [])
        ]

    def ignore_all(self) -> None:
        self.ignore(*self.names)
        for part in (*self._read.values(), *(self._items or ())):
            if part is not None:
                part.ignore_all()

    def ignore(self, *keys: str) -> None:
        """Keeps these from being reported as unread."""
        self._read |= {key: None for key in keys if key not in self._read}

    def entries(self) -> dict[str, Field]:
        return {key: self[key] for key in self.names} if self._expect(dict, "a mapping") else {}

    def items(self) -> list[Field]:
        return [item for item in self.arguments() if item._value.data is not None]

    def arguments(self) -> list[Field]:
        """Like `items`, but a null keeps its place."""
        if self._items is None:
            items = (
                self._value.items if self._expect(list, "a list, with a dash before each") else []
            )
            self._items = [Field(item, f"An item of {self.name}", self._reader) for item in items]
        return self._items

    def text(self, default: str = "") -> str:
        return str(self._value.data) if self._expect(str, "text. Put it in quotes") else default

    def texts(self) -> dict[str, str]:
        return {key: field.text() for key, field in self.entries().items()}

    def required(self) -> str:
        """Empty only after an error."""
        if not (text := self.text().strip()) and not self.has_failed:
            self.error(f"{self.name} is missing.")
        return text

    def id(self) -> str:
        text = self.required()
        return number[1] if (number := _INTEGER.fullmatch(text)) else text

    def integer(self, default: int = 0, least: int = 0, most: int = 2**31) -> int:
        if not (text := self.text().strip()):
            return default
        if (number := _INTEGER.fullmatch(text)) and least <= int(number[1]) <= most:
            return int(number[1])
        self.error(
            f"{self.name} must be a whole number from {least:,} to {most:,}, not {text!r:.60}."
        )
        return default

    def flag(self, default: bool = False) -> bool:
        words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        if (text := self.text().strip().lower()) and text not in words:
            self.error(f"{self.name} must be true or false, not {text!r:.60}.")
        return words.get(text, default)

    def choice(self, choices: Collection[str], default: str | None = None) -> str:
        """With no default it is required. After an error, it is the first choice."""
        text = (self.required() if default is None else self.text().strip() or default).upper()
        if text and text not in choices:
            self.error(f"{self.name} cannot be {text!r:.60}. {suggest(text[:60], choices)}")
        return text if text in choices else next(iter(choices))

    def error(self, problem: str) -> None:
        self.has_failed = True
        self._reader.diagnostics.error(problem, self.where)

    def warn(self, message: str, name: str | None = None) -> None:
        self._reader.diagnostics.warn(message, name or self.name, self.where)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Reports a UsageError as this field's error."""
        try:
            yield
        except TooLarge:
            raise
        except UsageError as error:
            self.error(str(error))

    def report_unread(self) -> None:
        diagnostics = self._reader.diagnostics
        for key in self.unread():
            value = self._value.at(key)
            if key in REFUSED:
                diagnostics.error(f"{key} cannot be honoured here. {REFUSED[key]}", value.where)
            elif key in UNUSED:
                diagnostics.warn(UNUSED[key], key, value.where)
            else:
                hint = suggest(key[:60], self._read)
                problem = f"The field {key!r:.60} is unknown, and is ignored in: {{}}. {hint}"
                diagnostics.warn(problem, value.where, value.where)

    def _expect(self, kind: type, words: str) -> bool:
        if self and not isinstance(self._value.data, kind):
            if self.name in DISPENSABLE:
                self.warn(f"This is ignored, as it must be {words}: {{}}.")
                self._value = self._value._replace(data=None)
            else:
                self.error(f"{self.name} must be {words}.")
        return isinstance(self._value.data, kind)
