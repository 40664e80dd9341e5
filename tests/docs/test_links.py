"""Every link leads to a file and a heading, and every page can be reached."""

import re
import subprocess

from tests.docs.pages import DOCS, FENCE, MANUAL, name_of
from tests.support.paths import CHECKOUT

PAGES = [*MANUAL, CHECKOUT / "CHANGELOG.md", *CHECKOUT.glob("examples/*/README.md")]


def prose_of(page):
    return FENCE.sub("", page.read_text())


def links_on(page):
    for target in re.findall(r"\]\((?!https?:)([^)`\s]+)\)", prose_of(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_on(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_lead_to_files_and_headings():
    broken = [
        f"{name_of(page)}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_on(page)
        if not file.exists() or (anchor and anchor not in anchors_on(file))
    ]
    assert broken == []


def test_the_table_of_contents_names_every_page():
    listed = {file for file, _ in links_on(DOCS / "README.md")}
    assert [name_of(page) for page in MANUAL if page not in listed and page.stem != "README"] == []


def test_the_pages_that_messages_and_comments_name_exist():
    folders = ("sdk", "events", "services", "deploy", "schemas", "benchmarks")
    command = ["grep", "-rIhoE", r"\bdocs/[a-z0-9/-]+\.md", *folders]
    named = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.split()
    assert named
    assert [path for path in named if not (CHECKOUT / path).exists()] == []
