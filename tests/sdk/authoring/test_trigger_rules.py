"""What a deploy accepts and refuses of a trigger's rules."""

import pytest

from headrace import Asset, Cron, DefinitionError, Topic, Webhook, empty, workflow
from headrace_model.validation import validate
from tests.support.planning import build

HOOK = Webhook("w", secret="s")
T, U = Topic("t"), Topic("u")
HOURLY = Cron("0 * * * *")


def deploy(on):
    def flow(order: str, note: str = ""):
        empty()

    validate(spec := build(workflow(flow, on=on)))
    return spec


def order(trigger):
    return trigger.params(order="data.id")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (T & U).where("data.a"), "on one trigger, not on a formula"),
        (lambda: HOURLY.key_by("id"), "not on cron"),
        (lambda: T.key_by("id").key_by("id"), "has one .key_by"),
        (lambda: T.batch(2, "1s").debounce("1s"), "already has .batch"),
        (lambda: order(order(T)), "gives 'order' twice"),
        (lambda: T.params(), "needs a parameter"),
        (lambda: T.where(lambda event: True), "An expression is text"),
        (lambda: T.batch(0, "1s"), "'size' is wrong"),
        (lambda: T.batch(2, 0), "'wait' is wrong"),
        (lambda: T.debounce("1m", max_wait="1s"), "cannot be shorter"),
        (lambda: Asset("a").key_by("key"), "have no `key`"),
        (lambda: T.where("partition == 0"), "have no `partition`"),
        (lambda: HOOK.where("headers.get('X-GitHub-Event') == 'push'"), "Write 'x-github-event'"),
        (lambda: HOOK.where("'x-tenant' in headers"), "'x-tenant' is not kept"),
        (lambda: HOOK.key_by("headers.host | default('a')"), "'host' is not kept"),
        (lambda: HOOK.params(shop="headers['x-shop']"), "'x-shop' is not kept"),
        (lambda: Topic("a b"), "cannot be the name of a topic"),
        (lambda: Topic("t", start="oldest"), "'start' is wrong"),
        (lambda: Webhook("a/b", secret="s"), "cannot be the name of a webhook"),
        (lambda: T.params(ordr="id"), "no such parameter. Did you mean 'order'"),
        (lambda: T, r"'order' needs a default.*topic t\. Or give it one with \.params"),
        (lambda: order(T) | HOURLY, r"'order' needs a default.*cron 0 \* \* \* \*\.$"),
        (lambda: order(T) & order(U), "Both sides of & give the parameter 'order'"),
        (lambda: order(T).key_by("id") & U, "topic t has a key and topic u has none"),
        (lambda: order(T).key_by("id") & HOURLY, r"use \.batch"),
        (lambda: order(T).batch(2, "1s"), "events of one batch may differ in data.id"),
        (lambda: order(T) | order(Topic("t", start="earliest")), "twice with different options"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(DefinitionError, match=message):
        deploy(make())


@pytest.mark.parametrize(
    "on",
    [
        order(T) & HOURLY,
        order(T) | order(U).params(note="key"),
        order(T).debounce("1s"),
        order(T).key_by("data.id").batch(2, "1s"),
        order(Webhook("w", secret="s")).where("headers['x-event'] == 'push'"),
    ],
)
def test_a_parameter_that_every_run_is_given_needs_no_default(on):
    assert "order" in [each.name for each in deploy(on).trigger.params]


def test_a_method_leaves_its_trigger_as_it_was_and_its_place_does_not_matter():
    assert repr(T.key_by("id").where("data.a")) == repr(T.where("data.a").key_by("id"))
    assert repr(T) == "<topic t>"
