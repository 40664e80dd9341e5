"""Filters, batches and their dead letters, as an operator sees them."""

import html

import httpx

from headrace import Client
from tests.support.probes import eventually

FLOWS = """
    orders = Topic("orders").where("data.status != '<i>draft'")

    @workflow(on=orders.key_by("data.FIELD").params(customer="data.FIELD").batch(3, wait="WAIT"))
    def invoice(customer: str):
        task(lambda: [each.data["n"] for each in context().events], name="numbers")()

    @workflow(on=orders.batch(5, wait="1h"))
    def archive():
        sleep("1ms")
"""


def flows(field, wait):
    return FLOWS.replace("FIELD", field).replace("WAIT", wait)


def test_a_wrong_rule_is_explained_corrected_and_replayed(site):
    up = site.up(flows("customer", "1h"))
    http = httpx.Client(
        base_url=up.url, headers={"authorization": f"Bearer {up.token}"}, timeout=60
    )
    with http, Client(url=up.url, token=up.token) as remote:
        site.client.produce("orders", {"status": "<i>draft"})
        site.client.produce("orders", {"status": "placed", "n": 1, "customer": "a", "buyer": "a"})
        for n in (2, 3):
            site.client.produce("orders", {"status": "placed", "n": n, "buyer": "a"})
        site.client.produce("orders", {"status": "placed", "n": 4})
        eventually(lambda: "3 events failed" in site.client.why("invoice"))

        facts = "1 event passed over by the filter; 3 events failed; 1 event in 1 open batch"
        assert facts in site.cli("why", "invoice").stdout
        page = http.get("/workflows/invoice").text
        assert "<i>draft" not in page
        for shown in ("where(\"data.status != '<i>draft'\")", "1 event in 1 open batch"):
            assert shown in html.unescape(page)
        assert [each.key for each in remote.pending("invoice")] == ["a"]
        assert "'customer' has no default" in site.cli("start", "invoice", status=2).stderr

        last = site.client.dead_letters()[-1]
        assert "must be JSON" in site.cli("replay", last.id, "--as", "{", status=2).stderr
        site.define(flows("buyer", "1h"))
        eventually(lambda: "data.buyer" in site.client.why("invoice"))
        assert remote.replay_all("archive") == 0
        assert site.cli("replay", "--workflow", "invoice").stdout == "Dead letters replayed: 3.\n"
        [run] = site.ended("invoice")
        assert (run.params, run.tasks["numbers"].result) == ({"customer": "a"}, [1, 2, 3])

        [still_wrong] = eventually(site.client.dead_letters)
        site.client.replay(still_wrong.id, b'{"status": "placed", "n": 4, "buyer": "b"}')
        site.define(flows("buyer", "10ms"))
        run = site.ended("invoice", 2)[1]
        assert (run.key, run.tasks["numbers"].result) == ("b", [4])
        assert len(site.client.pending("archive")) == 4

        for n in (5, 6):
            site.client.produce("orders", {"status": "placed", "n": n})
        eventually(lambda: len(site.client.dead_letters()) == 2)
        dismissed = site.cli("replay", "--workflow", "invoice", "--dismiss")
        assert (dismissed.stdout, site.client.dead_letters()) == (
            "Dead letters dismissed: 2.\n",
            [],
        )
        assert len(remote.audit("dismiss")) == 2
