"""The tables that SQL reads and writes, by OpenLineage's parser."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import openlineage_sql

from headrace.kinds.sql.lexer import read_tokens
from headrace.kinds.sql.statements import split
from headrace.templating.analysis import predict_pieces
from headrace_model.limits import KIB

_LONGEST = 256 * KIB  # alerts wait while it is parsed
# The dialect is in a secret, so the first that accepts the text is taken.
_LEXER_DIALECTS = ("postgresql", "mysql", "mssql")
_PARSER_DIALECTS = ("postgres", "generic", "mysql", "mssql", "sqlite", "snowflake")


def tables_in(template: str) -> tuple[list[str], list[str]]:
    """A statement that cannot be parsed is passed over."""
    read, written = set[str](), set[str]()
    for statement in _statements(template) if len(template) <= _LONGEST else ():
        for dialect in _PARSER_DIALECTS:
            with suppress(RuntimeError):
                if not (parsed := openlineage_sql.parse([statement], dialect)).errors:
                    read.update(map(_name, parsed.in_tables))
                    written.update(map(_name, parsed.out_tables))
                    break
    return sorted(read), sorted(written)


def _statements(template: str) -> Iterator[str]:
    for dialect in _LEXER_DIALECTS:
        try:
            statements = split(read_tokens(predict_pieces(template), dialect))
        except Exception:  # Jinja's errors too, as a trigger's query is not a template
            continue
        for each in statements:
            # In brackets, a parameter can also stand for the list after IN.
            yield "".join("(1)" if token.kind == "value" else token.text for token in each.tokens)
        return


def _name(table: Any) -> str:
    quotes = table.quote_style
    parts = {part: getattr(table, part) for part in ("database", "schema", "name")}
    return ".".join(
        f'"{text}"' if quotes and getattr(quotes, part) else text
        for part, text in parts.items()
        if text
    )
