"""The manual's pages, and the code blocks on them."""

import re
import textwrap
from typing import NamedTuple

from tests.support.paths import CHECKOUT

DOCS = CHECKOUT / "docs"
MANUAL = [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]
# A reader does all that these pages say, in order, and so does a test.
WALK_THROUGHS = [DOCS / "tutorial.md", *sorted(DOCS.glob("guides/*.md"))]
# tests/sdk/airflow/test_docs.py follows this one, in an environment that has Airflow.
AIRFLOW_GUIDE = DOCS / "guides/move-from-airflow.md"
FENCE = re.compile(r'^( *)```(\w*)(?: title="(.+?)")?\n(.*?)^\1```$', re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    file: str | None  # from `title="..."` after the language
    text: str


def blocks_in(text, *languages):
    found = (Block(it[2], it[3], textwrap.dedent(it[4])) for it in FENCE.finditer(text))
    return [block for block in found if block.language in languages or not languages]


def name_of(page):
    return str(page.relative_to(CHECKOUT))
