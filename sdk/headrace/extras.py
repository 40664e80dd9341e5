"""Libraries that are installed only by those who need them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from headrace_model.errors import UsageError

# Two threads that import one package with cycles in it can each be handed half a module.
_importing = threading.RLock()


@contextmanager
def importing(extra: str) -> Iterator[None]:
    """Put it around imports only: anything slow in here would delay other triggers."""
    try:
        with _importing:
            yield
    except ImportError as error:
        raise UsageError(
            f"This needs the {extra!r} extra, which is not installed where it runs ({error}). "
            f'From a clone of Headrace: pip install ".[{extra}]"'
        ) from None
