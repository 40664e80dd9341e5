from tests.support.wheels import wheels  # noqa: F401
