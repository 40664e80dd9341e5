"""Reports as a page shows them. Users' text stays text: no HTML, script or remote image."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from headrace_events.messages.reports import MARKDOWN, TABLE, ReportTable, StoredReport
from headrace_model.limits import KIB

_LARGEST_SHOWN = {MARKDOWN: 128 * KIB, TABLE: 1024 * KIB}  # a page is made again on each change
_SAFE_LINK = re.compile(r"https?://|mailto:|/(?![/\\])|#", re.IGNORECASE)


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


def _cell(renderer: Any, tokens: Sequence[Token], at: int, options: Any, env: Any) -> str:
    """The console allows no inline style, so a column's alignment becomes a class."""
    is_right = "right" in str(tokens[at].attrGet("style"))
    return f'<{tokens[at].tag} class="right">' if is_right else f"<{tokens[at].tag}>"


# With its rule off, an image is read as a link.
_markdown = _Markdown("js-default", {"html": False}).disable("image")
_markdown.add_render_rule("th_open", _cell)
_markdown.add_render_rule("td_open", _cell)


class ReportView(NamedTuple):
    task: str
    number: int
    stored: StoredReport
    html: Markup | None = None
    table: ReportTable | None = None


def is_shown_inline(report: StoredReport) -> bool:
    return report.blob.size <= _LARGEST_SHOWN.get(report.media_type, -1)


def with_content(view: ReportView, content: bytes) -> ReportView:
    if view.stored.media_type == TABLE:
        return view._replace(table=msgspec.json.decode(content, type=ReportTable))
    return view._replace(html=markdown_as_html(content.decode(errors="replace")))


def markdown_as_html(text: str) -> Markup:
    return Markup(_markdown.render(text))
