"""`--event`: a run by hand that has the event which its trigger would have given it."""

import pytest

from headrace import Client, UsageError

FLOWS = """
    @task
    def seen(): return [[it.kind, it.name, it.data] for it in context().events]

    orders = Webhook("orders", secret="hook").where("data.total > 0")

    @workflow(on=orders.key_by("data.shop").params(total="data.total"))
    def bill(total: int = 0): seen()

    @workflow(on=Asset("a") & Asset("b"))
    def join(): seen()
"""
ORDER = {"shop": "north", "total": 5}


def test_run_applies_the_triggers_rules_to_the_event(site):
    run = site.run(FLOWS, "bill", "--event", '{"shop": "north", "total": 5}')
    assert (run["key"], run["params"]) == ("north", {"total": 5})
    assert run["tasks"]["seen"]["result"] == [["webhook", "orders", ORDER]]


def test_start_takes_events_through_a_console(site):
    up = site.up(FLOWS, env={"HEADRACE_SECRET_HOOK": "hunter22"})
    with Client(url=up.url, token=up.token) as client:
        run = client.start("bill", {"total": 9}, key="south", events=[ORDER], wait=True)
        assert (run.key, run.params, run.events[0].data) == ("south", {"total": 9}, ORDER)

        joined = client.start("join", events=[1, 2], wait=True)
        assert joined.tasks["seen"].result == [["asset", "a", 1], ["asset", "b", 2]]

        for events, error in (
            ([ORDER | {"total": 0}], "does not pass the filter"),
            ([{"total": 1}], r"key_by\('data.shop'\) failed"),
            ([ORDER, ORDER | {"shop": "south"}], "A run has one key"),
        ):
            with pytest.raises(UsageError, match=error):
                client.start("bill", events=events)
    assert "--event must be JSON" in site.cli("start", "bill", "--event", "{", status=2).stderr
