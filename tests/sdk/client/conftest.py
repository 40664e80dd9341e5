from tests.support.in_process import client  # noqa: F401
