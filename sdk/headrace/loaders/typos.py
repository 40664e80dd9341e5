"""Suggestions for those slips with our names that Python catches before we can."""

import inspect
import re

import headrace
from headrace_model.errors import suggest

_NAME = re.compile(
    r"(?:cannot import name|module 'headrace' has no attribute) '(\w+)'(?: from 'headrace' |$)"
)
_KEYWORD = re.compile(r"(\w+)(?:\.__init__)?\(\) got an unexpected keyword argument '(\w+)'")


def hint_at_typo(error: BaseException) -> str | None:
    if isinstance(error, ImportError | AttributeError) and (found := _NAME.match(str(error))):
        return f"headrace has no {found[1]!r}. {suggest(found[1], headrace.__all__)}"
    found = _KEYWORD.match(str(error)) if isinstance(error, TypeError) else None
    if found and found[1] in headrace.__all__:
        options = inspect.signature(getattr(headrace, found[1])).parameters
        return f"{found[1]} has no option {found[2]!r}. {suggest(found[2], options)}"
    return None
