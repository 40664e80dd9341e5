"""The tutorial and the guides work as they are written. reader.py says how they are followed."""

import pytest

from tests.docs.pages import AIRFLOW_GUIDE, WALK_THROUGHS, blocks_in, name_of
from tests.docs.reader import BROKER, Reader


@pytest.mark.integration
@pytest.mark.parametrize("page", [it for it in WALK_THROUGHS if it != AIRFLOW_GUIDE], ids=name_of)
def test_a_reader_who_does_what_the_page_says_sees_what_it_shows(page, request):
    text = page.read_text()
    assert all(block.file for block in blocks_in(text, "python", "diff"))
    typed = "".join(block.text for block in blocks_in(text) if block.language != "sh")
    broker = request.getfixturevalue("kafka").address if BROKER in typed else BROKER
    with Reader(broker.removeprefix("kafka://")) as reader:
        reader.follow(text)


@pytest.mark.parametrize(
    "typed",
    [
        "$ false",
        "$ echo one two\none",
        "$ echo one; echo two\none",
        "$ echo 00000000000000aa 00000000000000bb\n0123456789abcdef 0123456789abcdef",
    ],
)
def test_a_page_that_is_wrong_fails(typed):
    with Reader() as reader, pytest.raises(AssertionError, match="The page has"):
        reader.follow(f"```console\n{typed}\n```\n")
