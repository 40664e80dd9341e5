"""File locks that the system releases when their holder dies."""

import fcntl
from contextlib import ExitStack
from pathlib import Path


def try_lock(path: Path, held: ExitStack) -> bool:
    """Take the lock until `held` closes, unless someone else has it."""
    with ExitStack() as attempt:
        try:
            fcntl.flock(attempt.enter_context(path.open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        held.push(attempt.pop_all())
        return True
