"""The manual's samples that need Airflow."""

import pytest

from tests.docs.pages import name_of
from tests.docs.samples import pages_with_python, run_samples


@pytest.mark.long
@pytest.mark.parametrize("page", pages_with_python(airflow=True), ids=name_of)
def test_the_python_on_a_page_runs(site, page):
    run_samples(site, page)
