"""A bad deploy during a burst is stopped, fixed and repaired, as the manual says."""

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
