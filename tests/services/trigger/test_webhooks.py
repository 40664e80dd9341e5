import msgspec
import pytest

from headrace import Webhook
from headrace_events.messages.trigger_inbox import WebhookReceived
from headrace_events.messages.work import Event
from headrace_trigger.core import webhooks
from tests.support.triggering import DAY, Triggering

HOOK = Webhook("shop", secret="key")


@pytest.fixture
def trigger():
    return Triggering(HOOK)


def request(trigger, id, workflow="flow"):
    event = Event(id, "webhook", "shop", {}, trigger.driver.now)
    return WebhookReceived(workflow, "webhook shop", msgspec.json.encode(event).decode())


def deliver(trigger, id, workflow="flow"):
    return trigger.taken(trigger.send(request(trigger, id, workflow)))


def remembered(trigger):
    return len(list(trigger.driver.state.scan(webhooks.DELIVERIES.prefix)))


def test_a_redelivery_is_ignored_for_a_week_through_restarts(trigger):
    assert deliver(trigger, "a") == [["a"]]
    for _ in range(7):
        assert deliver(trigger, "a") == []
        trigger.down_for(DAY)
    assert deliver(trigger, "a") == []
    trigger.advance(DAY)
    assert deliver(trigger, "a") == [["a"]]


def test_a_redelivery_that_waited_on_the_bus_is_still_known(trigger):
    deliver(trigger, "a")
    again = request(trigger, "a")
    trigger.driver.now += 30 * webhooks._DAY
    assert trigger.send(again) == []


def test_one_projects_ids_do_not_hide_anothers(trigger):
    trigger.deploy(Webhook("shop", secret="another"), name="theirs", project="other")
    assert deliver(trigger, "a", "theirs") == [["a"]]
    assert deliver(trigger, "a") == [["a"]]


def test_a_quiet_hook_leaves_no_row_and_no_timer(trigger, monkeypatch):
    monkeypatch.setattr(webhooks, "_FORGOTTEN_PER_STEP", 3)
    for number in range(10):
        deliver(trigger, str(number))
    trigger.advance(2 * DAY)
    deliver(trigger, "later")
    assert remembered(trigger) == 11
    trigger.advance(6 * DAY)
    assert remembered(trigger) == 1
    trigger.advance(2 * DAY)
    assert remembered(trigger) == 0
    assert trigger.driver.machine.timers.first() is None
