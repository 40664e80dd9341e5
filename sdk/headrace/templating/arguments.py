"""Splits a command into arguments as a shell would, with each value staying inside one."""

import re
import shlex

from headrace.templating.pieces import Pieces, Value
from headrace_model.errors import BadValue

_MARK = re.compile(r"\0(\d+)\0")


def split_arguments(pieces: Pieces) -> list[Pieces]:
    marked = "".join(f"\0{n}\0" if isinstance(p, Value) else p for n, p in enumerate(pieces))
    try:
        words = shlex.split(marked.replace("\\\n", ""))
    except ValueError as problem:
        raise BadValue(f"The command cannot be split into arguments: {problem}.") from None
    return [
        [pieces[int(part)] if n % 2 else part for n, part in enumerate(_MARK.split(word)) if part]
        for word in words
    ]
