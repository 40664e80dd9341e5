import os

import pytest


def skip_for_lack_of(reason):
    """A server that cannot run here is a skip on a laptop, and a failure in CI."""
    if os.environ.get("REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)
