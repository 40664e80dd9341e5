"""What may be a name, and how ids are derived."""

import hashlib
import re

from headrace_model.errors import BadValue
from headrace_model.limits import NAME_LENGTH

# Brackets, colons and slashes are left free for display names, hidden tasks and state keys.
_NAME = re.compile(r"\w[\w.\- ]*(?<! )")


def require_name(what: str, name: object) -> str:
    """Check the name of a workflow, task, project, pool or queue."""
    if not isinstance(name, str) or not _NAME.fullmatch(name) or len(name) > NAME_LENGTH:
        raise BadValue(
            f"{name!r} cannot be the name of a {what}: use up to {NAME_LENGTH} letters, digits, "
            "and '_', '.', '-' or spaces between them."
        )
    return name


def require_label(what: str, label: object) -> str:
    """Check an asset name, event id or partition key. These may be URLs, so most text goes."""
    if not isinstance(label, str) or not 0 < len(label) <= 4 * NAME_LENGTH:
        raise BadValue(
            f"{what} must be text of 1 to {4 * NAME_LENGTH} characters, not {label!r:.80}."
        )
    if label != label.strip() or not label.isprintable():
        raise BadValue(f"{what} {label!r:.80} has a control character or an outer space: drop it.")
    return label


def derive_id(*parts: object) -> str:
    """An id that is the same for the same parts, so that a pure core can name things."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]
