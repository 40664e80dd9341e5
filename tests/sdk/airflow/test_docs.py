"""The manual's samples that need Airflow."""

import pytest

from tests.docs.pages import AIRFLOW_GUIDE, name_of
from tests.docs.reader import Reader
from tests.docs.samples import pages_with_python, run_samples


@pytest.mark.long
@pytest.mark.parametrize("page", pages_with_python(airflow=True), ids=name_of)
def test_the_python_on_a_page_runs(site, page):
    run_samples(site, page)


@pytest.mark.long
def test_a_reader_who_moves_from_airflow_sees_what_the_guide_shows():
    with Reader() as reader:
        reader.follow(AIRFLOW_GUIDE.read_text())
