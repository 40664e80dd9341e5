"""A fresh installation with the default settings, driven as the tests drive one."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.site import Site


@contextmanager
def stage():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Site(folder, str(folder / ".bus"), "headrace", show_logs=False) as site:
            yield site
