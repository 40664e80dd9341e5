"""A bad deploy during a burst is stopped, fixed and repaired, as the manual says."""

from tests.support.site import ready

FLOWS = """
    @task(depends_on_past=True)
    def ship(number: int):
        if BROKEN and number:
            gate("broken")
            raise ValueError
        mark(number)

    @workflow(on=Topic("orders").key_by("data.customer").params(number="data.number"))
    def fulfil(number: int):
        ship(number)
"""


def test_every_order_is_shipped_once_in_order_and_none_by_the_bad_code_after_the_pause(site):
    broken, client = site.gate("broken"), site.client
    site.define(FLOWS.replace("BROKEN", "True"))
    client.deploy(site.project)
    site.serve("trigger", "planner", "dispatcher", "runner")
    statuses = client.watch("fulfil")
    for number in range(5):
        client.produce("orders", {"customer": "alice", "number": number})
    requested = set()
    while len(requested) < 5:
        requested.add(next(statuses).run_id)
    broken.wait_for_task()
    client.pause("fulfil")
    client.produce("orders", {"customer": "alice", "number": 5})
    client.cancel_runs("fulfil", states=["running"])
    site.ended("fulfil", 2)

    site.define(FLOWS.replace("BROKEN", "False"))
    client.deploy(site.project)
    client.repair_runs("fulfil", states=["failed", "cancelled"])
    client.resume("fulfil")
    assert {run.state for run in site.ended("fulfil", 7)} == {"success"}
    assert site.marks() == list("012345")


BILLING = """
    @task
    def check(number: int):
        assert not (BROKEN and number == 2)

    @task
    def charge(number: int):
        if BROKEN and number == 4:
            gate("broken")
        mark(number * 100 if BROKEN else number)

    @workflow(on=Topic("orders").key_by("data.customer").params(number="data.number"))
    def billing(number: int):
        check(number) >> charge(number)
"""


def test_wrong_failed_and_cancelled_orders_are_done_again_in_their_first_order(site):
    def deploy(is_broken):
        site.define(BILLING.replace("BROKEN", is_broken))
        client.deploy(site.project)

    broken, client = site.gate("broken"), site.client
    deploy("1")
    ready(site.popen("up"))
    unrelated = client.start("billing", {"number": 2}, wait=True)
    deploy("True")
    for number in range(1, 6):
        client.produce("orders", {"customer": "alice", "number": number})
    broken.wait_for_task()
    client.pause("billing")
    client.cancel_runs("billing", states=["running"])
    bad = site.ended("billing", 5)[-1].version
    assert site.marks() == ["100", "300"]

    deploy("False")
    command = "rerun", "billing", "charge", "--version", bad, "--downstream"
    assert len(site.json(*command, "--dry-run")) == 2
    assert len(site.json(*command, "--repair", "--dry-run")) == 4
    site.cli(*command, "--repair")
    client.resume("billing")
    site.ended("billing", 10)
    assert site.marks()[2:] == list("12345")
    assert client.show(unrelated.id).repairs == 0

    refusal = site.cli("rerun", unrelated.id, "charge", "--repair", status=2)
    assert "--repair goes with --version" in refusal.stderr
    assert "Leave out" in site.cli(*command, "--repair", "--no-outlets", status=2).stderr
