"""Reads just enough of SQL to tell code from quotes and comments."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from headrace.templating.pieces import Pieces, Value, value_of
from headrace_model.errors import BadValue, suggest

_MARK = "\0"  # stands for a value while the text is read

Kind = Literal["space", "word", "string", "name", "body", "value", "symbol"]


class ScriptError(BadValue):
    def __init__(self, problem: str, line: int) -> None:
        super().__init__(f"Line {line} of the SQL: {problem}")
        self.problem = problem
        self.line = line


class Token(NamedTuple):
    kind: Kind  # a comment is space, a name is in quotes, and a body is between dollar signs
    text: str
    line: int
    values: tuple[Value, ...] = ()

    @property
    def word(self) -> str:
        """For comparing with keywords and punctuation."""
        return self.text.lower() if self.kind in ("word", "symbol") else ""

    @property
    def content(self) -> str:
        """Of a plain string: what is between its quotes, with its values filled in."""
        first, *others = self.text[1:-1].replace("''", "'").split(_MARK)
        return first + "".join(v.text + rest for v, rest in zip(self.values, others, strict=True))


class Syntax(NamedTuple):
    """Where databases differ in how a quote or a comment ends."""

    backslashes: bool = False
    brackets: bool = False
    dollars: bool = False
    nested_comments: bool = False
    hash_comments: bool = False


_POSTGRES = Syntax(dollars=True, nested_comments=True)
_MYSQL = Syntax(backslashes=True, hash_comments=True)
SYNTAXES = {
    "postgresql": _POSTGRES,
    "duckdb": _POSTGRES,
    "sqlite": Syntax(brackets=True),
    "mssql": Syntax(brackets=True, nested_comments=True),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    **dict.fromkeys(("bigquery", "databricks", "hive"), Syntax(backslashes=True)),
    **dict.fromkeys(("redshift", "snowflake"), Syntax(backslashes=True, dollars=True)),
}
_COMMENT_EDGE = re.compile(r"/\*|\*/")


def syntax_of(dialect: str) -> Syntax:
    return SYNTAXES.get(dialect, Syntax())


@cache
def _pattern(syntax: Syntax) -> re.Pattern[str]:
    def quoted(mark: str, *, backslashes: bool) -> str:
        plain = rf"[^{mark}\\]++|\\." if backslashes else rf"[^{mark}]++"
        return rf"{mark}(?:{plain}|{mark}{mark})*+{mark}"

    def only_if(applies: bool, pattern: str) -> str:
        return pattern if applies else "(?!)"

    plain, escaped = (quoted("'", backslashes=each) for each in (syntax.backslashes, True))
    double = quoted('"', backslashes=syntax.backslashes)
    brackets = only_if(syntax.brackets, r"\[[^\]]*+\]")
    tag = only_if(syntax.dollars, r"\$(?:[^\W\d]\w*+)?\$")
    kinds = {
        "space": r"\s+|--[^\n]*|" + only_if(syntax.hash_comments, r"#[^\n]*"),
        "comment": r"/\*",
        "string": rf"{only_if(syntax.dollars, '[eE]' + escaped)}|[nNxXbB]?{plain}",
        "name": rf"{double}|`[^`]*+`|{brackets}",
        "body": rf"(?P<tag>{tag}).*?(?P=tag)",
        "unclosed": rf"['\"`]|{tag}|" + only_if(syntax.brackets, r"\["),
        "marker": r"(?<![\w:'\"`\])]):[^\W\d]\w*",
        "word": r"\w[\w$]*",
        "value": _MARK,
        "symbol": r"::|\|\||.",
    }
    return re.compile("|".join(f"(?P<{kind}>{each})" for kind, each in kinds.items()), re.DOTALL)


def read_tokens(
    pieces: Pieces, dialect: str, parameters: Mapping[str, Any] | None = None
) -> Iterator[Token]:
    """With `parameters`, each `:name` in the code is a value too."""
    if any(isinstance(piece, str) and _MARK in piece for piece in pieces):
        raise ScriptError("It is not UTF-8 text. Save it as UTF-8.", 1)
    text = "".join(_MARK if isinstance(piece, Value) else piece for piece in pieces)
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    values = (piece for piece in pieces if isinstance(piece, Value))
    syntax, at, line = syntax_of(dialect), 0, 1
    pattern = _pattern(syntax)
    while match := pattern.match(text, at):
        kind: Any = match.lastgroup
        end = _end_of_comment(text, at, syntax) if kind == "comment" else match.end()
        if kind == "unclosed" or end is None:
            raise ScriptError(f"The {match[0]} that opens here is never closed.", line)
        source = text[at:end]
        own = tuple(next(values) for _ in range(source.count(_MARK))) if _MARK in source else ()
        if kind == "marker" and parameters is not None:
            yield Token("value", _MARK, line, (_parameter(source[1:], parameters, line),))
        elif kind in ("comment", "space"):
            # SQL that was pasted from a page often has no-break spaces.
            yield Token("space", source.replace(_MARK, "").replace("\xa0", " "), line)
        else:
            yield Token("symbol" if kind == "marker" else kind, source, line, own)
        at, line = end, line + source.count("\n")


def _end_of_comment(text: str, start: int, syntax: Syntax) -> int | None:
    if not syntax.nested_comments:
        return None if (end := text.find("*/", start + 2)) < 0 else end + 2
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        if not (depth := depth + (1 if edge[0] == "/*" else -1)):
            return edge.end()
    return None


def _parameter(name: str, parameters: Mapping[str, Any], line: int) -> Value:
    if name not in parameters:
        raise ScriptError(f"No parameter {name!r} is given. {suggest(name, parameters)}", line)
    return value_of(parameters[name])
