"""Turns a statement's values into bound parameters. Only a checked name enters its text."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from headrace.kinds.sql.lexer import ScriptError, Token, syntax_of
from headrace.kinds.sql.statements import Statement
from headrace.templating.environment import Identifier
from headrace.templating.pieces import JOINED, as_text, value_of

_PLACEHOLDERS = {
    "qmark": "?",
    "format": "%s",
    "pyformat": "%(p{})s",
    "named": ":p{}",
    "numeric": ":{}",
    "numeric_dollar": "${}",
}
_NAME = re.compile(r"\w[\w $-]*")
_BEFORE_A_NAME = {"join", "into", "update", "table", "view", "exists", "."}
_CLAUSES = {"select", "from", "group", "having", "order", "limit", "set", "returning"}
_TYPES = {"date", "time", "timestamp", "timestamptz", "interval"}
_UNITS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}
_USE_IDENTIFIER = 'For a name, write {{ name | identifier }} or {{ ("day_" ~ ds) | identifier }}.'


class Driver(NamedTuple):
    dialect: str
    paramstyle: str = "qmark"
    quote: Callable[[str], str] = '"{}"'.format


class Bound(NamedTuple):
    text: str
    parameters: Sequence[Any] | dict[str, Any]
    statement: Statement


class _Parameter(NamedTuple):
    data: Any


_Parts = list[str | _Parameter]


def bind(statement: Statement, driver: Driver) -> Bound:
    if "identifier" not in statement.words and not any(each.values for each in statement.tokens):
        return Bound("".join(each.text for each in statement.tokens).strip(), (), statement)
    parts = _Binder(list(_with_identifiers(statement.tokens)), driver).parts()
    data = [_adapted(part.data, driver.dialect) for part in parts if isinstance(part, _Parameter)]
    numbers, placeholder = iter(range(1, len(data) + 1)), _PLACEHOLDERS[driver.paramstyle]
    percent = "%%" if data and "%" in placeholder else "%"
    text = "".join(
        part.replace("%", percent) if isinstance(part, str) else placeholder.format(next(numbers))
        for part in parts
    )
    named = {f"p{number}": each for number, each in enumerate(data, 1)}
    return Bound(text.strip(), named if "p{}" in placeholder else data, statement)


class _Binder:
    def __init__(self, tokens: Sequence[Token], driver: Driver) -> None:
        self._tokens = tokens
        self._driver = driver
        self._code = [at for at, token in enumerate(tokens) if token.kind != "space"]
        self._parts: list[_Parts] = [[token.text] for token in tokens]
        self._at = 0  # in the code

    def parts(self) -> _Parts:
        clauses = [""]  # the one that is open at each depth of parentheses
        for at, index in enumerate(self._code):
            self._at, token = at, self._tokens[index]
            if token.word == "(":
                clauses.append("")
            elif token.word == ")" and clauses[1:]:
                clauses.pop()
            elif token.word in _CLAUSES:
                clauses[-1] = token.word
            if token.values:
                self._parts[index] = self._replacement(token, clauses)
        return [part for each in self._parts for part in each]

    def _replacement(self, token: Token, clauses: Sequence[str]) -> _Parts:
        if token.kind == "body":
            raise ScriptError(
                "A value cannot be bound between dollar quotes. Pass it to a function as an "
                "argument, or set it first with set_config and read it with current_setting.",
                token.line,
            )
        if token.values[0] is JOINED and "in" in (self._word(-1), self._word(-2)):
            raise ScriptError("Joined, a list is one value. Write in {{ the_list }}.", token.line)
        if token.kind == "string":
            return self._string(token)
        if token.kind == "name" or self._touches_a_word():
            raise ScriptError(f"A value cannot be a part of a name. {_USE_IDENTIFIER}", token.line)
        data = token.values[0].data
        if isinstance(data, Identifier):
            return [self._quoted(data, token.line)]
        if self._wants_a_name(clauses):
            raise ScriptError(f"A name goes here, and not a value. {_USE_IDENTIFIER}", token.line)
        if self._word(-1) == "in":
            return self._list(data)
        if [self._word(n) for n in (-2, -1, 1)] == ["in", "(", ")"]:
            self._erase(-1, 1)
            return self._list(data, in_at=-2)
        return [_Parameter(data)]

    def _string(self, token: Token) -> _Parts:
        """All of the string becomes one parameter."""
        has_escapes = "\\" in token.text and syntax_of(self._driver.dialect).backslashes
        if token.text[0] != "'" or has_escapes:
            raise ScriptError(
                "A string that holds a value can have no prefix and no backslash. "
                "Build all of the text inside the {{ }}.",
                token.line,
            )
        # As in SQL's own ||, and not the word "null".
        is_null = any(value.data is None for value in token.values)
        parameter = _Parameter(None if is_null else token.content)
        if (type := self._word(-1)) not in _TYPES or self._driver.dialect == "sqlite":
            return [parameter]
        if type == "interval" and self._word(1).removesuffix("s") in _UNITS:
            raise ScriptError(
                "Put the unit inside the quotes: interval '{{ n }} days'.", token.line
            )
        self._erase(-1)
        return ["CAST(", parameter, f" AS {type})"]

    def _list(self, data: Any, in_at: int = -1) -> _Parts:
        items = data if isinstance(data, list | tuple) else [data]
        if items:
            return ["(", *[part for each in items for part in (", ", _Parameter(each))][1:], ")"]
        if self._driver.dialect != "postgresql":
            return ["(SELECT NULL WHERE 1 = 0)"]
        # There that NULL would be text, which compares with no other type.
        is_negated = self._word(in_at - 1) == "not"
        self._erase(in_at, in_at - is_negated)
        return [" <> ALL('{}')" if is_negated else " = ANY('{}')"]

    def _quoted(self, name: str, line: int) -> str:
        if not all(map(_NAME.fullmatch, name.split("."))):
            raise ScriptError(
                f"{name!r:.80} cannot be an identifier: it may have letters, digits, '_', '$', '-' "
                "and spaces, with dots between its parts.",
                line,
            )
        return ".".join(map(self._driver.quote, name.split(".")))

    def _wants_a_name(self, clauses: Sequence[str]) -> bool:
        before = (self._word(-2), self._word(-1))
        # Not the FROM of `extract(day from ...)` or of `is distinct from`.
        is_table = before[1] == "from" and len(clauses) == 1 and before[0] != "distinct"
        # Some databases would sort by the constant, and say nothing.
        is_key = clauses[-1] in ("order", "group") and before[1] in ("by", ",")
        return is_table or is_key or before[1] in _BEFORE_A_NAME or self._word(1) == "."

    def _touches_a_word(self) -> bool:
        index = self._code[self._at]
        beside = (*self._tokens[max(index - 1, 0) : index], *self._tokens[index + 1 : index + 2])
        return any(token.kind in ("word", "value") for token in beside)

    def _word(self, offset: int) -> str:
        at = self._at + offset
        return self._tokens[self._code[at]].word if 0 <= at < len(self._code) else ""

    def _erase(self, *offsets: int) -> None:
        for offset in offsets:
            self._parts[self._code[self._at + offset]] = [" "]


def _with_identifiers(tokens: Sequence[Token]) -> Iterator[Token]:
    """Reads IDENTIFIER(:schema || '.orders'), as Databricks and Snowflake write it, as a name."""
    at = 0
    while at < len(tokens):
        name, end = _identifier_at(tokens, at) if tokens[at].word == "identifier" else (None, at)
        yield tokens[at] if name is None else Token("value", "", tokens[at].line, (value_of(name),))
        at = end + 1


def _identifier_at(tokens: Sequence[Token], start: int) -> tuple[Identifier | None, int]:
    name, expected = "", "("
    for at in range(start + 1, len(tokens)):
        token = tokens[at]
        if token.kind == "space":
            continue
        if expected == "||" and token.word == ")":
            return Identifier(name), at
        if expected and token.word == expected:
            expected = ""
        elif not expected and token.kind in ("string", "value"):
            name += token.content if token.kind == "string" else token.values[0].text
            expected = "||"
        else:
            break
    return None, start


def _adapted(data: Any, dialect: str) -> Any:
    """What a driver has no type for is sent as text, which is JSON for a list or a dict."""
    if data is None or isinstance(data, str | int | float | bytes):
        return data
    if isinstance(data, date | time | timedelta | Decimal):
        return _for_sqlite(data) if dialect == "sqlite" else data
    has_arrays = dialect in ("postgresql", "duckdb")
    if isinstance(data, list | tuple) and has_arrays and not any(isinstance(d, dict) for d in data):
        return [_adapted(each, dialect) for each in data]
    return as_text(data)


def _for_sqlite(data: date | time | timedelta | Decimal) -> str | float:
    """SQLite compares times as text, so they are written as its own datetime() writes them."""
    if isinstance(data, datetime) and data.tzinfo:
        data = data.astimezone(UTC).replace(tzinfo=None)
    return data.total_seconds() if isinstance(data, timedelta) else str(data)
