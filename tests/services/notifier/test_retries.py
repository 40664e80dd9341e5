"""A retry goes to all that lack the message, and to nobody else."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from headrace_events.config.settings import Settings
from headrace_notifier.core.notification import Notification
from headrace_notifier.core.outbox import OutboxEntry
from headrace_notifier.delivery import Sender
from tests.support.cores import START


@pytest.fixture
def try_with(monkeypatch):
    """Tries one entry again and again, as if the notifier had restarted each time."""
    entry = OutboxEntry(Notification("late", START, "flow"), "oncall")

    async def try_with(*urls):
        nonlocal entry
        monkeypatch.setenv("HEADRACE_SECRET_ONCALL", " ".join(urls))
        sender = Sender(SimpleNamespace(settings=Settings()), log=None)
        tried = await sender._try(0, entry)
        entry = replace(entry, reached=tried.reached)
        return tried.error

    return try_with


async def test_a_secrets_urls_may_be_reordered_between_tries(try_with, webhook):
    good, broken = webhook(), webhook()
    broken.status = 500
    assert await try_with(good.url, broken.url) == "URL 2: It answered with HTTP status 500."
    broken.status = 200
    assert await try_with(broken.url, good.url) is None
    assert (good.posts.qsize(), broken.posts.qsize()) == (1, 2)


@pytest.mark.parametrize("more", [",new@example.com", "&cc=new@example.com"])
async def test_a_mail_is_retried_only_for_the_recipients_that_were_refused(try_with, mailbox, more):
    mailbox.refused = {"new@example.com"}
    assert await try_with(mailbox.url + more)
    assert await try_with(mailbox.url + more)
    mailbox.refused = set()
    assert await try_with(mailbox.url + more) is None
    assert mailbox.recipients == ["ops@example.com", "new@example.com"]
