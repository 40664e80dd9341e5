"""The templates, and the filters that they use. Everything that goes into one is escaped."""

import re
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from headrace.values.references import in_brief
from headrace_console.pages.views import formatting, links
from headrace_console.pages.views.diagram import kind_of
from headrace_console.wording import LABELS, without_commands

_INSTANT = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
_RUN_ID = r"(?<=[Rr]un )[0-9a-f]{16}\b"


def time(moment: datetime | float, style: str = "moment") -> Markup:
    """In UTC here. The browser rewrites it for the viewer's zone."""
    at = datetime.fromtimestamp(moment, UTC) if isinstance(moment, float | int) else moment
    at = at.astimezone(UTC)
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        at.isoformat(timespec="milliseconds"), style, f"{at:%Y-%m-%d %H:%M} UTC"
    )


def linkified(text: str) -> Markup:
    """A service's message, with its run ids as links and its times in the viewer's zone."""

    def shown(found: str) -> str:
        if found.isalnum():
            return Markup('<a class="mono link" href="/runs/{}">{}</a>').format(found, found[:8])
        try:
            return time(datetime.fromisoformat(found))
        except (ValueError, OverflowError):
            return found

    pieces = re.split(f"({_INSTANT}|{_RUN_ID})", without_commands(text))
    return Markup().join(shown(piece) if at % 2 else piece for at, piece in enumerate(pieces))


def current(is_current: object) -> Markup:
    return Markup('aria-current="true"' if is_current else "")


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals |= {"url": links.url, "current": current, "labels": LABELS}
templates.filters |= {
    "pluralized": formatting.pluralized,
    "duration": formatting.duration,
    "in_brief": in_brief,
    "json": formatting.as_json,
    "kind": kind_of,
    "number": "{:,}".format,
    "linkified": linkified,
    "rate": formatting.rate,
    "state_label": formatting.state_label,
    "time": time,
    "workflow_url": links.workflow_url,
}
