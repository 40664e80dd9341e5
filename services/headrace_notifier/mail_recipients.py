"""Finds out which recipients accepted a mail. Apprise reports only whether all of them did."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from apprise.plugins.email.smtp import AppriseSMTPController

from headrace_notifier.receipts import Receipts

# Set only in a thread that sends an alert, so other users of Apprise are not affected.
_receipts: ContextVar[Receipts | None] = ContextVar("receipts", default=None)
_usual_sendmail = AppriseSMTPController.sendmail


@contextmanager
def tracking_recipients(receipts: Receipts) -> Iterator[None]:
    """Leaves out those who got the mail in an earlier try, and adds those who accept it now."""
    token = _receipts.set(receipts)
    try:
        yield
    finally:
        _receipts.reset(token)


def _sendmail(smtp: AppriseSMTPController, sender: str, addresses: list[str], message: str) -> bool:
    if (receipts := _receipts.get()) is None:
        return _usual_sendmail(smtp, sender, addresses, message)
    all_accepted = True
    for address in addresses:
        if receipts.had_earlier(address):
            continue
        if _usual_sendmail(smtp, sender, [address], message):
            receipts.add(address)
        else:
            all_accepted = False
    return all_accepted


AppriseSMTPController.sendmail = _sendmail  # type: ignore[method-assign,assignment]
