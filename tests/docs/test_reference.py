"""The reference for commands, settings and the two APIs says what the code does."""

import pytest

from tests.docs.make_reference import PAGES, render
from tests.docs.pages import name_of


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_generated_page_is_current_and_explains_each_name(page):
    assert page.read_text() == render(page), "Run python -m tests.docs.make_reference"
    assert "|  |" not in page.read_text(), "Give it a docstring, or its option a `help`."
