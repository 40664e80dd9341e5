from tests.support.receivers import mailbox, webhook  # noqa: F401
