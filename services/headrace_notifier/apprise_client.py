"""One message to one URL, through Apprise. It blocks.

Apprise's own messages and exceptions may quote the URL, so none of their words is passed on.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import ExitStack

from headrace_notifier.core.notification import Notification, escaped_for_chat
from headrace_notifier.receipts import Receipts

# These are read by a program or a mail client, which take text as it is.
_VERBATIM = re.compile(r"(mailto|json|form|xml|pagerduty)s?://", re.IGNORECASE)
_REDIRECT_OPTION = re.compile(r"[?&]redirect=")  # Apprise's option to follow all redirects, or none
_BETWEEN_TITLE_AND_BODY = 8


def send(
    url: str, notification: Notification, log: Sequence[str], receipts: Receipts | None = None
) -> str | None:
    """Why it did not arrive, or None if it did."""
    import apprise  # slow, and most installations never need it

    from headrace_notifier.apprise_internals import failure_in, tracking_recipients, verify_with
    from headrace_notifier.requests_internals import authorities_file, refusing_unsafe_redirects

    receipts = receipts or Receipts(notification)
    # Either a time limit or async mode would move the call to a pool that holds up the exit.
    asset = apprise.AppriseAsset(
        app_id="Headrace",
        app_desc="Headrace",
        async_mode=False,
        service_timeout=0,
        interpret_emojis=False,
    )
    service = apprise.Apprise.instantiate(url, asset)
    if service is None:
        return "Apprise does not understand the URL."
    for_chat = not _VERBATIM.match(url)
    heading = escaped_for_chat(notification.title) if for_chat else notification.title
    room = service.body_maxlen - len(heading) - _BETWEEN_TITLE_AND_BODY
    with ExitStack() as stack:
        stack.enter_context(tracking_recipients(receipts))
        if service.verify_certificate:
            verify_with(service, stack.enter_context(authorities_file()))
        redirects = (
            [] if _REDIRECT_OPTION.search(url) else stack.enter_context(refusing_unsafe_redirects())
        )
        result = stack.enter_context(
            apprise.Apprise(service, asset).notify(
                notification.body(log, room, for_chat=for_chat),
                heading,
                notify_type=notification.severity,
                body_format=apprise.NotifyFormat.TEXT,
                log_level=logging.WARNING,
            )
        )
        if redirects:
            return (
                f"It answered with a redirect (HTTP status {redirects[0]}) that would drop the "
                "message or send it to another site. Give the URL that it leads to."
            )
        if not result:
            return failure_in(entry.message for entry in result.logs())
    receipts.add(url)
    return None
