"""Splits a script at the semicolons that end its statements."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from headrace.kinds.sql.lexer import ScriptError, Token

_ROUTINES = {"trigger", "function", "procedure"}
_TRANSACTION_MODES = {"deferred", "immediate", "exclusive", "isolation", "read"}
_AFTER_BEGIN = {"transaction", "tran", "work", *_TRANSACTION_MODES}
_NOT_CLOSED_BY_END = {"if", "loop", "while", "repeat"}  # as in END IF
_QUERIES = {"select", "with", "values", "table", "from"}
_WRITES = {"insert", "update", "delete", "merge", "into"}


class Statement:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens

    @cached_property
    def words(self) -> list[str]:
        return [token.word for token in self.tokens if token.kind != "space"]

    @property
    def line(self) -> int:
        return next(token.line for token in self.tokens if token.kind != "space")

    @property
    def only_reads(self) -> bool:
        return self.words[0] in _QUERIES and _WRITES.isdisjoint(self.words)

    @property
    def is_batch(self) -> bool:
        """Whether it may be several statements, sent as one."""
        return ";" in self.words[:-1]

    @property
    def begins(self) -> bool:
        if len(self.words) == 1:
            return self.words[0] == "begin"
        return self.words[0] in ("begin", "start") and self.words[1] in _AFTER_BEGIN

    @property
    def ends(self) -> bool:
        return self.words[0] in ("commit", "end", "rollback", "abort") and "to" not in self.words


def split(tokens: Iterable[Token], *, whole: bool = False) -> list[Statement]:
    statements = map(Statement, [list(tokens)] if whole else _between_semicolons(tokens))
    return [each for each in statements if each.words]


def _between_semicolons(tokens: Iterable[Token]) -> Iterator[list[Token]]:
    current: list[Token] = []
    head: list[str] = []
    previous, parentheses, blocks = "", 0, 0
    for token in tokens:
        word = token.word
        if word == ";" and parentheses <= 0 and blocks <= 0:
            yield current
            current, head, previous, parentheses, blocks = [], [], "", 0, 0
            continue
        current.append(token)
        if token.kind == "space":
            continue
        if len(head) < 5:
            head.append(word)
        parentheses += (word == "(") - (word == ")")
        # The body of a trigger or a function has semicolons of its own.
        if head[0] == "create" and not parentheses and previous != "." and _ROUTINES & set(head):
            if previous == "end":
                blocks += word in _NOT_CLOSED_BY_END
            else:
                blocks += word in ("begin", "case")
            blocks -= word == "end"
        previous = word
    yield current


def has_own_transactions(statements: Sequence[Statement], *, whole: bool = False) -> bool:
    """Refuses a script that leaves one open, as its work would vanish without a word."""
    if whole:
        statements = [part for each in statements for part in split(each.tokens)]
    left_open = None
    for each in statements:
        # T-SQL needs no semicolons, so in a whole script a COMMIT may stand anywhere.
        if each.ends or (whole and _has_commit(each.words)):
            left_open = None
        elif each.begins:
            left_open = each
    if left_open:
        raise ScriptError("This transaction is never committed. Add COMMIT.", left_open.line)
    return any(each.begins for each in statements)


def _has_commit(words: Sequence[str]) -> bool:
    return any(word == "commit" and before != "on" for before, word in pairwise(words))
