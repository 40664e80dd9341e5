import os

import pytest


def skip_for_lack_of(reason):
    """A server that cannot run here is a skip on a laptop, and a failure in CI."""
    if os.environ.get("REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


def with_servers(*names):
    """Parameters for a fixture. Those that name a server make their test an integration test."""
    servers = ("postgres", "s3", "sftp")
    return [
        pytest.param(name, marks=pytest.mark.integration) if name in servers else name
        for name in names
    ]
