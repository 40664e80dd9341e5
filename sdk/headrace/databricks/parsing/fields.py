"""Reads a document field by field, and notices every field that nothing has read.

A mistake is recorded and reading goes on, so one pass finds them all and still gives the graph.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from headrace.databricks.parsing.documents import MOST_VALUES, Value
from headrace.databricks.parsing.unsupported_fields import REFUSED, UNUSED
from headrace_model import limits
from headrace_model.errors import DefinitionError, UsageError, suggest

_WHOLE = re.compile(r"(-?\d{1,18})(\.0*)?")  # generators write 1.0
MOST_TEXT = 32 * limits.MIB
_LISTED = 8


class Findings:
    def __init__(self) -> None:
        self.errors: list[str] = []
        self._notes: dict[str, dict[str, str]] = {}  # by sentence: each name, and its first place

    def error(self, problem: str, where: str) -> None:
        self.errors.append(f"{where}: {problem}")

    def note(self, sentence: str, name: str, where: str) -> None:
        """A sentence is said once, with all the names that it is about in place of its `{}`."""
        self._notes.setdefault(sentence, {}).setdefault(name, where)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{next(iter(names.values()))}: {sentence.replace('{}', _listed(list(names)))}"
            for sentence, names in self._notes.items()
        ]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


class Reading:
    """Of one bundle or file. `substitute` fills in a value's variables, or raises UsageError."""

    def __init__(self, findings: Findings, substitute: Callable[[Value], Value]) -> None:
        self.findings = findings
        self.substitute = substitute
        self.opened: dict[int, Field] = {}
        self._values = 0
        self._characters = 0

    def spend(self, value: Value) -> None:
        """Variables and aliases can multiply what no single file is too large to hold."""
        self._values += 1
        self._characters += len(value.data) if isinstance(value.data, str) else 0
        if self._values > 4 * MOST_VALUES or self._characters > MOST_TEXT:
            raise TooLarge(
                "With variables and aliases expanded, the jobs are past the limit of "
                f"{4 * MOST_VALUES:,} values or {limits.describe_size(MOST_TEXT)} of text.",
                value.where,
            )

    def finish(self) -> None:
        for field in self.opened.values():
            field.report_unread()


class TooLarge(DefinitionError):
    """It ends the reading."""


class Field:
    """False if it is absent, null, or has had its error."""

    def __init__(self, value: Value, name: str, reading: Reading) -> None:
        self.name = name
        self.where = value.where
        self.file = value.file
        self.has_failed = False
        self._reading = reading
        self._asked: dict[str, Field | None] = {}
        self._items: list[Field] | None = None
        self._value = value._replace(data=None)
        with self.reporting():
            self._value = reading.substitute(value)
        if value.data is not None:
            reading.spend(self._value)

    def __bool__(self) -> bool:
        return self._value.data is not None and not self.has_failed

    def __getitem__(self, key: str) -> Field:
        if self._is(dict, "a mapping of names to values"):
            self._reading.opened[id(self)] = self
        if (field := self._asked.get(key)) is None:
            self._asked[key] = field = Field(self._value.at(key), key, self._reading)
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
            if key not in self._asked and self._value.at(key).data not in (None, [])
        ]

    def pass_over_all(self) -> None:
        self.pass_over(*self.names)
        for part in (*self._asked.values(), *(self._items or ())):
            if part is not None:
                part.pass_over_all()

    def pass_over(self, *keys: str) -> None:
        """These have been accounted for in some other way."""
        self._asked |= {key: None for key in keys if key not in self._asked}

    def entries(self) -> dict[str, Field]:
        return {key: self[key] for key in self.names} if self._is(dict, "a mapping") else {}

    def items(self) -> list[Field]:
        return [item for item in self.arguments() if item._value.data is not None]

    def arguments(self) -> list[Field]:
        """As `items`, where a null keeps its place."""
        if self._items is None:
            items = self._value.items if self._is(list, "a list, with a dash before each") else []
            self._items = [Field(item, f"An item of {self.name}", self._reading) for item in items]
        return self._items

    def text(self, default: str = "") -> str:
        return str(self._value.data) if self._is(str, "text. Put it in quotes") else default

    def required(self) -> str:
        """Empty only after an error."""
        if not (text := self.text().strip()) and not self.has_failed:
            self.error(f"{self.name} is missing.")
        return text

    def id(self) -> str:
        text = self.required()
        return number[1] if (number := _WHOLE.fullmatch(text)) else text

    def whole(self, default: int = 0, least: int = 0, most: int = 2**31) -> int:
        if not (text := self.text().strip()):
            return default
        if (number := _WHOLE.fullmatch(text)) and least <= int(number[1]) <= most:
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
        self._reading.findings.error(problem, self.where)

    def note(self, sentence: str, name: str | None = None) -> None:
        self._reading.findings.note(sentence, name or self.name, self.where)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """What goes wrong in here is this field's error."""
        try:
            yield
        except TooLarge:
            raise
        except UsageError as error:
            self.error(str(error))

    def report_unread(self) -> None:
        findings = self._reading.findings
        for key in self.unread():
            value = self._value.at(key)
            if key in REFUSED:
                findings.error(f"{key} cannot be honoured here. {REFUSED[key]}", value.where)
            elif key in UNUSED:
                findings.note(UNUSED[key], key, value.where)
            else:
                problem = f"{self.name} has no field {key!r:.60} that Headrace knows."
                findings.error(f"{problem} {suggest(key[:60], self._asked)}", value.where)

    def _is(self, kind: type, words: str) -> bool:
        if self and not isinstance(self._value.data, kind):
            self.error(f"{self.name} must be {words}.")
        return isinstance(self._value.data, kind)
