"""Tells of a partition of the notifier that has stopped, and so cannot use its outbox."""

import asyncio

from structlog.typing import FilteringBoundLogger

from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.installation.installation import Installation
from headrace_events.messages.public import Alert
from headrace_model.errors import Unreachable
from headrace_notifier.core import installation_alerts
from headrace_notifier.core.outbox import OutboxEntry
from headrace_notifier.delivery import Sender


async def notify_of_own_stop(
    installation: Installation, alert: Alert, log: FilteringBoundLogger
) -> None:
    """Each target is tried once. They are taken from history, as the state may be what is lost."""
    try:
        async with History.open(installation) as history:
            await history.catch_up(topics.DEPLOYMENTS)
            targets = installation_alerts.targets(history.deployed().values())
    except Unreachable as error:
        log.warning("not delivered", error=str(error))
        return
    sender, notification = Sender(installation, log), installation_alerts.notification(alert)
    await asyncio.gather(*(sender.try_once(0, OutboxEntry(notification, it)) for it in targets))
