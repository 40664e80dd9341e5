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
        bus = kafka or str(folder / ".bus")
        namespace = f"bench-{secrets.token_hex(4)}" if kafka else "headrace"
        with Site(folder, bus, namespace, show_logs=False) as site:
            if kafka:
                site.env["HEADRACE_CACHE_DIR"] = str(folder / ".cache")
            yield site
