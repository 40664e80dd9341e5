"""A fresh installation with the default settings, driven as the tests drive one."""

import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.site import Site


@contextmanager
def stage(kafka=None):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bus, namespace = kafka or str(folder / ".bus"), f"bench-{secrets.token_hex(4)}"
        with Site(folder, bus, namespace, show_logs=False) as site:
            if kafka:
                site.env["HEADRACE_CACHE_DIR"] = str(folder / ".cache")
            yield site
