"""The manual's Python is real, and its links lead somewhere."""

import re
import shutil

import pytest

from tests.support.paths import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def samples(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in blocks if "from headrace import" in block and "@workflow" in block]


@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.name)
def test_the_workflows_on_a_page_are_valid(site, page):
    shutil.copytree(CHECKOUT / "examples/databricks/src", site.project / "src")  # files to name
    for number, sample in enumerate(samples(page)):
        site.write(f"sample_{number}.py", sample)
    assert site.json("validate", site.project)["warnings"] == []


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#`\s]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
