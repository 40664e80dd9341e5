"""Reads YAML or JSON into a tree that remembers its lines.

Scalars stay the text that was written, so `007`, `1.10` and `no` mean what the field that holds
them says, and never what YAML would guess.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import yaml

from headrace_model import limits
from headrace_model.errors import DefinitionError

MAX_FILE_BYTES = 4 * limits.MIB
MAX_VALUES = 250_000  # with each alias counted as all that it stands for
MAX_DEPTH = 64

_UNQUOTED: dict[str, str | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("True", "TRUE"), "true"),
    **dict.fromkeys(("False", "FALSE"), "false"),
}
_HINTS = {
    r"^[ -]*\t": "Indent with spaces, not tabs.",
    r"^```": "Remove the lines of backticks.",
    r"\{\{": "Put a value with braces in quotes.",
}
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\n{}\[\]]|[^\s,:{}\[\]]+')
_JSON_BRACKETS: dict[str, yaml.Event] = {
    "{": yaml.MappingStartEvent(None, None, True),
    "[": yaml.SequenceStartEvent(None, None, True),
    "}": yaml.MappingEndEvent(),
    "]": yaml.SequenceEndEvent(),
}


class Value(NamedTuple):
    data: str | list[Value] | dict[str, Value] | None
    file: str  # relative to the project
    line: int
    conflict: str | None = None  # an error for whoever uses it: its key has another value too

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def entries(self) -> dict[str, Value]:
        return self.data if isinstance(self.data, dict) else {}

    @property
    def items(self) -> list[Value]:
        return self.data if isinstance(self.data, list) else []

    def at(self, *keys: str) -> Value:
        """The part below these keys. One that is not there is null, at the nearest line."""
        value = self
        for key in keys:
            value = value.entries.get(key) or value._replace(data=None)
        return value

    def plain(self) -> object:
        """Without its lines."""
        if isinstance(self.data, dict):
            return {key: each.plain() for key, each in self.data.items()}
        return [each.plain() for each in self.data] if isinstance(self.data, list) else self.data


def read_document(
    root: Path, file: str, on_repeat: Callable[[str, str], None] = lambda key, where: None
) -> Value:
    """`on_repeat` is told of each key that a mapping has twice."""
    try:
        with (root / file).open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            limit = limits.describe_size(MAX_FILE_BYTES)
            raise DefinitionError(f"It is past the limit of {limit} a job file. Split it.", file)
        text = content.decode("utf-8-sig")
        is_json = file.lower().endswith(".json")
        events = _json_events(text) if is_json else _yaml_events(text)
        return _TreeBuilder(file, on_repeat).build(events)
    except OSError as error:
        raise DefinitionError(f"It cannot be read: {error.strerror}.", file) from None
    except UnicodeError:
        raise DefinitionError("It is not UTF-8 text. Save it as UTF-8.", file) from None
    except RecursionError:
        raise DefinitionError(f"It is nested more than {MAX_DEPTH} deep.", file) from None
    except json.JSONDecodeError as error:
        raise DefinitionError(f"It is not JSON: {error.msg}.", f"{file}:{error.lineno}") from None
    except yaml.YAMLError as error:
        raise _not_yaml(error, text, file) from None


def _not_yaml(error: yaml.YAMLError, text: str, file: str) -> DefinitionError:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        problem = "It holds a control character. Save it as plain UTF-8 text."
        return DefinitionError(problem, file)
    number = error.problem_mark.line
    line = "".join(text.split("\n")[number : number + 1])
    hint = next((f" {hint}" for sign, hint in _HINTS.items() if re.search(sign, line)), "")
    if "\N{NO-BREAK SPACE}" in text:
        first = text.count("\n", 0, text.index("\N{NO-BREAK SPACE}")) + 1
        hint += f" Line {first} has a no-break space, which YAML does not take for a space."
    return DefinitionError(f"It is not YAML: {error.problem}.{hint}", f"{file}:{number + 1}")


def _yaml_events(text: str) -> Iterator[tuple[yaml.Event, int]]:
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        yield event, event.start_mark.line + 1 if event.start_mark else 1


def _json_events(text: str) -> Iterator[tuple[yaml.Event, int]]:
    """Python's parser validates the text, but keeps neither lines nor repeated keys."""
    json.loads(text, parse_int=str)
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        if (token := match[0]) == "\n":
            line += 1
        elif token.startswith('"'):
            content = json.loads(token).encode().decode()  # half a surrogate pair is refused
            yield yaml.ScalarEvent(None, None, (False, True), content), line
        else:
            scalar = yaml.ScalarEvent(None, None, (True, False), token)
            yield _JSON_BRACKETS.get(token, scalar), line


class _Sized(NamedTuple):
    value: Value
    size: int
    height: int


@dataclass
class _OpenCollection:
    """A list or mapping that has not ended yet. A mapping's parts are key, value, key..."""

    start: yaml.CollectionStartEvent
    line: int
    count_before: int
    parts: list[Value] = field(default_factory=list)
    height: int = 1


class _TreeBuilder:
    """It counts values as it goes, so a file whose aliases would explode is never expanded."""

    def __init__(self, file: str, on_repeat: Callable[[str, str], None]) -> None:
        self._on_repeat = on_repeat
        self._file = file
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, _Sized] = {}
        self._count = 0
        self._document = Value(None, file, 1)

    def build(self, events: Iterator[tuple[yaml.Event, int]]) -> Value:
        for event, line in events:
            tag = getattr(event, "tag", None)
            if tag and not tag.startswith("tag:yaml.org,2002:"):
                raise self._error(f"The tag {tag} means nothing in a job file.", line)
            if isinstance(event, yaml.ScalarEvent):
                data = _UNQUOTED.get(event.value, event.value) if event.implicit[0] else event.value
                self._count += 1
                self._add(_Sized(Value(data, self._file, line), 1, 0), event.anchor)
            elif isinstance(event, yaml.AliasEvent):
                self._add_alias(str(event.anchor), line)
            elif isinstance(event, yaml.CollectionStartEvent):
                self._open.append(_OpenCollection(event, line, self._count))
                self._count += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                self._close(self._open.pop())
            if self._count > MAX_VALUES:
                problem = f"With its aliases expanded, it has over {MAX_VALUES:,} values."
                raise self._error(f"{problem} Split it.", line)
            if self._open and len(self._open) + self._open[-1].height > MAX_DEPTH:
                raise self._error(f"It is nested more than {MAX_DEPTH} deep.", line)
        return self._document

    def _add_alias(self, anchor: str, line: int) -> None:
        if anchor not in self._anchors:
            raise self._error(
                f"*{anchor} needs an anchor &{anchor} that ends before it. "
                "If it is text, put it in quotes.",
                line,
            )
        self._count += self._anchors[anchor].size
        self._add(self._anchors[anchor], None)

    def _close(self, ended: _OpenCollection) -> None:
        is_mapping = isinstance(ended.start, yaml.MappingStartEvent)
        data = self._mapping(ended.parts) if is_mapping else ended.parts
        value, count = Value(data, self._file, ended.line), self._count - ended.count_before
        self._add(_Sized(value, count, ended.height), ended.start.anchor)

    def _add(self, sized: _Sized, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = sized
        if self._open:
            self._open[-1].parts.append(sized.value)
            self._open[-1].height = max(self._open[-1].height, sized.height + 1)
        elif self._document.data is None:
            self._document = sized.value
        elif sized.value.data is not None:
            problem = "A second YAML document starts here. Put it in a file of its own."
            raise self._error(problem, sized.value.line)

    def _mapping(self, parts: list[Value]) -> dict[str, Value]:
        own: dict[str, Value] = {}
        inherited: dict[str, Value] = {}
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            if not isinstance(key.data, str):
                problem = 'A key must be text. Put a value with braces in quotes: "{{job.id}}".'
                raise self._error(problem, key.line)
            if key.data == "<<":
                for source in value.items or [value]:
                    if not isinstance(source.data, dict):
                        raise self._error("<< takes a mapping, or a list of them.", key.line)
                    inherited |= {k: v for k, v in source.data.items() if k not in inherited}
            elif first := own.get(key.data):
                self._on_repeat(key.data, key.where)
                problem = f"{key.data!r} is given twice, first at {first.where}. Keep one."
                conflict = first.conflict if first.plain() == value.plain() else problem
                own[key.data] = value._replace(line=key.line, conflict=conflict)
            else:
                own[key.data] = value._replace(line=key.line)
        return inherited | own

    def _error(self, problem: str, line: int) -> DefinitionError:
        return DefinitionError(problem, f"{self._file}:{line}")
