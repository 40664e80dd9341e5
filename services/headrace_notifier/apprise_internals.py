"""Every reliance on what Apprise does not document. pyproject.toml limits its version for these."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from apprise import NotifyBase
from apprise.plugins.email.smtp import AppriseSMTPController

from headrace_notifier.receipts import Receipts

# Set only in a thread that sends an alert, so other users of Apprise are not affected.
_receipts: ContextVar[Receipts | None] = ContextVar("receipts", default=None)
_usual_sendmail = AppriseSMTPController.sendmail


@contextmanager
def tracking_recipients(receipts: Receipts) -> Iterator[None]:
    """Leaves out those who got the mail in an earlier try, and adds those who accept it now.

    Apprise itself reports only whether all of them did.
    """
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


def verify_with(service: NotifyBase, authorities: str | bool) -> None:
    """Apprise hands this flag to `requests`, which also takes a path."""
    service.verify_certificate = authorities  # type: ignore[assignment]


def failure_in(log: Iterable[str]) -> str:
    """Apprise gives the cause only in the wording of its log."""
    warnings = " ".join(log)
    if status := re.search(r"error=([1-5]\d\d)\b", warnings):
        return f"It answered with HTTP status {status[1]}."
    if "connection error" in warnings.lower():
        return "The connection failed."
    return "It did not accept the message."
