"""Syntax highlighting. Each piece has a CSS class, and stays text for the template to escape."""

from functools import lru_cache

from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator, String, is_token_subtype
from pygments.util import ClassNotFound

Line = list[tuple[str | None, str]]

_CLASSES = (
    *((Comment, "comment"), (String, "string"), (Number, "literal")),
    *((Keyword.Constant, "literal"), (Keyword, "keyword"), (Operator.Word, "keyword")),
    *((Name.Decorator, "defined"), (Name.Function, "defined"), (Name.Class, "defined")),
)
# Not notebooks, which hold their outputs.
_CODE_SUFFIXES = (".py", ".pyi", ".sql", ".r", ".sh", ".bash", ".j2", ".jinja")


def is_code(file: str) -> bool:
    """The rest is data, settings, or the hidden recipe of an environment, and may hold secrets."""
    return file.lower().endswith(_CODE_SUFFIXES) and not file.startswith(".")


@lru_cache(maxsize=8)
def highlighted(file: str, text: str) -> list[Line]:
    try:
        lexer = get_lexer_for_filename(file)
    except ClassNotFound:
        lexer = TextLexer()
    text = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    lines: list[Line] = [[]]
    for _, token, piece in lexer.get_tokens_unprocessed(text):
        style = next((name for family, name in _CLASSES if is_token_subtype(token, family)), None)
        first, *rest = piece.split("\n")
        lines[-1].append((style, first))
        lines += ([(style, each)] for each in rest)
    return lines[:-1]
