"""Tries each outbox entry that is due, and reports the result through the notifier's inbox."""

import asyncio
import re
from weakref import WeakValueDictionary

from structlog.typing import FilteringBoundLogger

from headrace_events.config.secret_store import SecretStore
from headrace_events.installation.installation import Installation
from headrace_events.messages.notifier_inbox import NoticeTried
from headrace_events.processor.loop import Processor
from headrace_events.system.aio import retrying
from headrace_events.system.threads import in_own_thread
from headrace_model.errors import UsageError
from headrace_notifier.apprise_client import send
from headrace_notifier.core.notification import Notification
from headrace_notifier.core.outbox import DUE, OutboxEntry, key_of
from headrace_notifier.log_tail import log_tail
from headrace_notifier.receipts import Receipts

_SEND_SECONDS = 60
_LOG_SECONDS = 10
_BETWEEN_URLS = re.compile(r"[\s,]+(?=\w+://)")


class Sender:
    """Each URL has its own queue, so one that does not answer delays no other."""

    def __init__(self, installation: Installation, log: FilteringBoundLogger) -> None:
        self._installation = installation
        self._log = log
        self._secrets = SecretStore(installation.settings)
        self._url_locks = WeakValueDictionary[str, asyncio.Lock]()

    async def run(self, processor: Processor) -> None:
        cursor = 0
        await processor.has_caught_up.wait()
        processor.is_ready.set()
        async with asyncio.TaskGroup() as deliveries:
            while True:
                processor.has_committed.clear()
                for key, row in processor.state.scan(DUE.prefix, DUE.prefix + key_of(cursor)):
                    number = int(key.removeprefix(DUE.prefix))
                    deliveries.create_task(self._deliver(number, DUE.decode(row)))
                    cursor = number + 1
                await processor.has_committed.wait()

    async def _deliver(self, number: int, entry: OutboxEntry) -> None:
        tried = await self.try_once(number, entry)
        await retrying(lambda: self._installation.publish(tried), self._log)

    async def try_once(self, number: int, entry: OutboxEntry) -> NoticeTried:
        tried = await self._try(number, entry)
        log = self._log.bind(message=entry.notification.title, to=entry.target_label)
        if tried.error:
            log.warning("not delivered", error=tried.error)
        else:
            log.info("delivered")
        return tried

    async def _try(self, number: int, entry: OutboxEntry) -> NoticeTried:
        notification, target = entry.notification, entry.target
        # `name?to=...` is the URL in that secret, with the recipients added.
        name, _, query = target.partition("?") if entry.names_secret else ("", "", "")
        try:
            text = self._secrets.get(name) if entry.names_secret else target
        except UsageError as error:
            return NoticeTried(notification.workflow, number, entry.reached, str(error).strip())
        urls = _BETWEEN_URLS.split(text.strip())
        if query:
            urls = [f"{url}{'&' if '?' in url else '?'}{query}" for url in urls]
        receipts = Receipts(notification, entry.reached)
        outcomes = await asyncio.gather(*(self._send(url, notification, receipts) for url in urls))
        errors = {position: why for position, why in enumerate(outcomes) if why}
        reached = await in_own_thread(receipts.digests) if errors else ()
        summary = " ".join(
            f"URL {position + 1}: {why}" if len(urls) > 1 else why
            for position, why in errors.items()
        )
        return NoticeTried(notification.workflow, number, reached, summary or None)

    async def _send(self, url: str, notification: Notification, receipts: Receipts) -> str | None:
        if await in_own_thread(receipts.had_earlier, url):
            return None
        async with self._url_locks.setdefault(url, asyncio.Lock()):
            log = await self._log_of(notification)
            try:
                sending = in_own_thread(send, url, notification, log, receipts)
                return await asyncio.wait_for(sending, _SEND_SECONDS)
            except TimeoutError:
                return f"It did not answer in {_SEND_SECONDS} s."
            except Exception as error:  # its text may quote the URL
                return f"Apprise raised {type(error).__name__}."

    async def _log_of(self, notification: Notification) -> list[str]:
        run_id, attempt = notification.run_id, notification.failed_attempt
        if not (run_id and attempt):
            return []
        try:
            async with asyncio.timeout(_LOG_SECONDS):
                return await log_tail(self._installation, run_id, attempt)
        except Exception as error:  # whatever is wrong with the log, the alert has to go out
            self._log.warning("sending without log lines", error=repr(error))
            return []
