"""Turns a rendered template into a bash script in which no value is ever code.

Values never enter the script: they are put in variables, and the script refers to those. The
scan below only picks the form of reference that suits the quotes around it. Were it to misread
some exotic syntax, the result would be wrong text, but still not a value run as shell.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import accumulate, count
from typing import NamedTuple

from headrace.templating.pieces import Value
from headrace_model.errors import BadValue

_MARK = "\0"
_HEREDOC = re.compile(r"""<<(-?)[ \t]*(?:'([^'\n]*)'|"([^"\n]*)"|\\(\w+)|([\w.-]+))""")
# Bash evaluates subscripts in arithmetic, so there even a variable's text, a[$(cmd)], can run.
_ARITHMETIC = re.compile(
    r"\(\(|\$\[|\s-(eq|ne|lt|le|gt|ge|v)\s|\blet\s|\b(declare|local|typeset)\b.*\s-\w*[in]"
    r"|\$\{[!#]?\w+(\[(?![@*]\])|(\[[@*]\])?:(?![-=?+]))|\$\{!|\w\[[^\]\n]*\]\+?="
)
_SUBSTITUTION = re.compile(r"\$[({]|`|[<>]\(")
_RANGE_END = re.compile(r"(?P<range>(?<=\{)\0(?=\.\.)|(?<=\.\.)\0(?=\}|\.\.))|\0")
_KEYWORD = re.compile(r"(case|esac)\b")
# So that exported functions see them too. A process's environment is bounded.
_EXPORTED_CHARACTERS = 16_000


class Script(NamedTuple):
    assignments: str
    body: str
    writes_to_process: bool  # it has a `>(...)`, for which bash does not wait


def to_script(pieces: list[str | Value], environment: Iterable[str] = ()) -> Script:
    """`environment` has the values that reach the command through its variables."""
    values = [piece.text for piece in pieces if isinstance(piece, Value)]
    source = "".join(piece if isinstance(piece, str) else _MARK for piece in pieces)
    if source.count(_MARK) != len(values) or any(_MARK in value for value in values):
        raise BadValue("A shell command cannot hold a NUL character.")
    if _ARITHMETIC.search(source):
        for value in filter(_SUBSTITUTION.search, (*values, *environment)):
            raise BadValue(
                f"The command does arithmetic, in which bash could run part of the value "
                f"{value!r:.60}. Move the arithmetic into the template or another task."
            )
    source, values = _with_ranges_written_out(source, values)
    assignments = "".join(
        f"{'export ' * (total <= _EXPORTED_CHARACTERS)}_hr{number}={shlex.quote(value)}\n"
        for number, (value, total) in enumerate(
            zip(values, accumulate(map(len, values)), strict=True)
        )
    )
    scan = _Scanner(source, count())
    body = scan.run() if values or ">(" in source else source
    return Script(assignments, body if values else source, scan.writes_to_process)


def _with_ranges_written_out(source: str, values: list[str]) -> tuple[str, list[str]]:
    """Bash expands {1..3} before any variable, so there a whole number goes in as it is."""
    remaining, kept = iter(values), []

    def fill(mark: re.Match[str]) -> str:
        value = next(remaining)
        if mark.lastgroup == "range" and re.fullmatch(r"-?[0-9]+", value):
            return value
        kept.append(value)
        return _MARK

    return _RANGE_END.sub(fill, source), kept


class _Heredoc(NamedTuple):
    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    position: int  # of its operator, in the output


class _Scanner:
    def __init__(self, source: str, numbers: Iterator[int], *inside: str) -> None:
        self._source = source
        self._at = 0
        self._out: list[str] = []
        self._open = list(inside)  # the quotes and brackets that we are inside
        self._heredocs: list[_Heredoc] = []
        self._numbers = numbers
        self.writes_to_process = False

    def run(self) -> str:
        while self._at < len(self._source):
            inside = self._open[-1] if self._open else ""
            if self._is_at(_MARK):
                self._at += 1
                # Single quotes let nothing expand, so step out of them and back in.
                before, after = ("'", inside) if inside in ("'", "$'") else ("", "")
                self._out.append(before + self._reference() + after)
            elif inside == "'":
                self._close("'") if self._is_at("'") else self._copy(1)
            elif self._is_at("\\" + _MARK) or (self._is_at("$" + _MARK) and inside != "$'"):
                self._out.append("\\")  # as in "${{ price }}": meant literally
                self._copy(1)
            elif self._is_at("\\"):
                self._copy(2)
            elif inside == "$'":
                self._close("'") if self._is_at("'") else self._copy(1)
            else:
                self._step_where_things_expand(inside)
        return "".join(self._out)

    def _step_where_things_expand(self, inside: str) -> None:
        if inside in ('"', "`") and self._is_at(inside):
            return self._close(inside)
        if inside == "((" and self._is_at("))"):
            return self._close("))")
        is_text = inside in ('"', "<<")
        self.writes_to_process |= not is_text and inside != "((" and self._is_at(">(")
        openers = ("$((", "$(", "`") if is_text else ("((", "(", "`", "$'", "'", '"')
        for opener in openers:
            if self._is_at(opener):
                self._open.append(opener if opener == "$'" else opener.lstrip("$"))
                return self._copy(len(opener))
        if is_text:
            return self._copy(1)
        if inside == "(" and self._is_at(")"):
            return self._close(")")
        return self._step_outside_quotes(inside)

    def _step_outside_quotes(self, inside: str) -> None:
        starts_word = self._at == 0 or self._source[self._at - 1] in " \t\n;&|("
        if self._is_at("#") and starts_word:
            self._copy_text(self._line().rstrip("\n"))
        elif starts_word and (keyword := _KEYWORD.match(self._source, self._at)):
            # Until its `esac`, a bracket that ends a pattern does not end a substitution.
            if keyword[0] == "case" and re.match(r"case\s.+\sin\b", self._line()):
                self._open.append("case")
            elif keyword[0] == "esac" and inside == "case":
                self._open.pop()
            self._copy(len(keyword[0]))
        elif self._is_at("<<<"):
            self._copy(3)
        elif inside != "((" and (operator := _HEREDOC.match(self._source, self._at)):
            delimiter = next(word for word in operator.groups()[1:] if word is not None)
            heredoc = _Heredoc(delimiter, not operator[5], bool(operator[1]), len(self._out))
            self._heredocs.append(heredoc)
            self._copy(len(operator[0]))
        elif self._is_at("\n"):
            self._copy(1)
            while self._heredocs:
                self._copy_heredoc(self._heredocs.pop(0))
        else:
            self._copy(1)

    def _copy_heredoc(self, heredoc: _Heredoc) -> None:
        """A quoted one expands nothing, so it is rewritten as an unquoted one, escaped."""
        if heredoc.is_quoted:
            self._out[heredoc.position] = f"<<{'-' * heredoc.strips_tabs}_HEADRACE_END"
        body = []
        while line := self._line():
            self._at += len(line)
            bare = line.rstrip("\n")
            if (bare.lstrip("\t") if heredoc.strips_tabs else bare) == heredoc.delimiter:
                break
            body.append(re.sub(r"[\\$`]", r"\\\g<0>", line) if heredoc.is_quoted else line)
        self._out.append(_Scanner("".join(body), self._numbers, "<<").run())
        self._out.append("_HEADRACE_END\n" if heredoc.is_quoted else line)

    def _reference(self) -> str:
        # One word bare, in double quotes and in a heredoc alike, and an error where it is unset.
        return f'${{0+"${{_hr{next(self._numbers)}?}}"}}'

    def _line(self) -> str:
        end = self._source.find("\n", self._at)
        return self._source[self._at : None if end < 0 else end + 1]

    def _is_at(self, text: str) -> bool:
        return self._source.startswith(text, self._at)

    def _close(self, closer: str) -> None:
        self._open.pop()
        self._copy(len(closer))

    def _copy(self, count: int) -> None:
        self._copy_text(self._source[self._at : self._at + count])

    def _copy_text(self, text: str) -> None:
        self._at += len(text)
        self._out.append(re.sub(_MARK, lambda _: self._reference(), text))
