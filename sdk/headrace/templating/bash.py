"""Turns a rendered template into a bash script in which no value is ever code.

Values never enter the script: they are put in variables, and the script refers to those. The
scan below only picks the form of reference that suits the quotes around it. Were it to misread
some exotic syntax, the result would be wrong text, but still not a value run as shell.
"""

import re
import shlex
from typing import NamedTuple

from headrace.templating.rendering import Value
from headrace_model.errors import BadValue

_HOLE = "\0"
_HEREDOC = re.compile(r"""<<(-?)[ \t]*(?:'([^'\n]*)'|"([^"\n]*)"|\\(\w+)|([\w.-]+))""")
# Bash evaluates subscripts in arithmetic, so there even a variable's text, a[$(cmd)], can run.
_ARITHMETIC = re.compile(
    r"\(\(|\$\[|\[\[.*\s-(eq|ne|lt|le|gt|ge|v)\s|\blet\s|\b(declare|local|typeset)\s+-\w*[in]"
    r"|\$\{[!#]?\w+(\[(?![@*]\])|(\[[@*]\])?:(?![-=?+]))|\w\[[^\]\n]*\]\+?="
)
_SUBSTITUTION = re.compile(r"\$[({]|`|[<>]\(")


class Script(NamedTuple):
    assignments: str
    body: str


def to_script(pieces: list[str | Value]) -> Script:
    values = [piece.text for piece in pieces if isinstance(piece, Value)]
    source = "".join(piece if isinstance(piece, str) else _HOLE for piece in pieces)
    if source.count(_HOLE) != len(values) or any(_HOLE in value for value in values):
        raise BadValue("A shell command cannot hold a NUL character.")
    if _ARITHMETIC.search(source):
        for value in values:
            if _SUBSTITUTION.search(value.partition("[")[2]):
                raise BadValue(
                    f"The command does arithmetic, in which bash could run part of the value "
                    f"{value!r:.60}. Move the arithmetic into the template or another task."
                )
    assignments = "".join(f"_hr{n}={shlex.quote(value)}\n" for n, value in enumerate(values))
    return Script(assignments, _Scan(source).run() if values else source)


class _Heredoc(NamedTuple):
    delimiter: str
    is_quoted: bool
    strips_tabs: bool
    position: int  # of its operator, in the output


class _Scan:
    def __init__(self, source: str) -> None:
        self._source = source
        self._at = 0
        self._out: list[str] = []
        self._open: list[str] = []  # the quotes and brackets that we are inside
        self._heredocs: list[_Heredoc] = []
        self._holes = 0

    def run(self) -> str:
        while self._at < len(self._source):
            inside = self._open[-1] if self._open else ""
            if self._sees(_HOLE):
                self._at += 1
                # Single quotes let nothing expand, so step out of them and back in.
                before, after = ("'", inside) if inside in ("'", "$'") else ("", "")
                self._out.append(before + self._reference() + after)
            elif inside == "'":
                self._close("'") if self._sees("'") else self._copy(1)
            elif self._sees("\\" + _HOLE) or (self._sees("$" + _HOLE) and inside != "$'"):
                self._out.append("\\")  # as in "${{ price }}": meant literally
                self._copy(1)
            elif self._sees("\\"):
                self._copy(2)
            elif inside == "$'":
                self._close("'") if self._sees("'") else self._copy(1)
            else:
                self._step_where_things_expand(inside)
        return "".join(self._out)

    def _step_where_things_expand(self, inside: str) -> None:
        if inside in ('"', "`") and self._sees(inside):
            return self._close(inside)
        if inside == "((" and self._sees("))"):
            return self._close("))")
        openers = ("$((", "$(", "`") if inside == '"' else ("((", "(", "`", "$'", "'", '"')
        for opener in openers:
            if self._sees(opener):
                self._open.append(opener if opener == "$'" else opener.lstrip("$"))
                return self._copy(len(opener))
        if inside == '"':
            return self._copy(1)
        if inside == "(" and self._sees(")"):
            return self._close(")")
        return self._step_outside_quotes(inside)

    def _step_outside_quotes(self, inside: str) -> None:
        starts_word = self._at == 0 or self._source[self._at - 1] in " \t\n;&|("
        if self._sees("#") and starts_word:
            self._copy_text(self._line().rstrip("\n"))
        elif self._sees("<<<"):
            self._copy(3)
        elif inside != "((" and (operator := _HEREDOC.match(self._source, self._at)):
            delimiter = next(word for word in operator.groups()[1:] if word is not None)
            heredoc = _Heredoc(delimiter, not operator[5], bool(operator[1]), len(self._out))
            self._heredocs.append(heredoc)
            self._copy(len(operator[0]))
        elif self._sees("\n"):
            self._copy(1)
            while self._heredocs:
                self._copy_heredoc(self._heredocs.pop(0))
        else:
            self._copy(1)

    def _copy_heredoc(self, heredoc: _Heredoc) -> None:
        """A quoted one expands nothing, so it is rewritten as an unquoted one, escaped."""
        if heredoc.is_quoted:
            self._out[heredoc.position] = f"<<{'-' * heredoc.strips_tabs}_HEADRACE_END"
        while line := self._line():
            bare = line.rstrip("\n")
            if (bare.lstrip("\t") if heredoc.strips_tabs else bare) == heredoc.delimiter:
                self._at += len(line)
                self._out.append("_HEADRACE_END\n" if heredoc.is_quoted else line)
                return
            special = r"[\\$`]" if heredoc.is_quoted else r"[\\$](?=\0)"
            self._copy_text(line, re.sub(special, r"\\\g<0>", line))

    def _reference(self) -> str:
        # One word bare, in double quotes and in a heredoc alike.
        self._holes += 1
        return f'${{_hr{self._holes - 1}+"$_hr{self._holes - 1}"}}'

    def _line(self) -> str:
        end = self._source.find("\n", self._at)
        return self._source[self._at : None if end < 0 else end + 1]

    def _sees(self, text: str) -> bool:
        return self._source.startswith(text, self._at)

    def _close(self, closer: str) -> None:
        self._open.pop()
        self._copy(len(closer))

    def _copy(self, count: int) -> None:
        self._copy_text(self._source[self._at : self._at + count])

    def _copy_text(self, text: str, written_as: str | None = None) -> None:
        self._at += len(text)
        self._out.append(re.sub(_HOLE, lambda _: self._reference(), written_as or text))
