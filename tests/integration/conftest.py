from tests.support.receivers import mailbox  # noqa: F401
