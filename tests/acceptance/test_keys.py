"""A run's key, from the command line, the client, the HTTP API and the console."""

import html
from urllib.parse import urlencode

import httpx
import pytest

from headrace import Client, HeadraceError
from tests.support.probes import eventually

ODD = "a/b \"c\" 'd' <i>&%\n$(false) 🦆"
FLOWS = """
    @workflow(max_runs_per_key=1)
    def order():
        own = task(lambda: context().key, name="own", pool=Pool("shop", 1, per_key=True))()
        own >> approval(name="check")

    @workflow(on=RunFinished("order"))
    def follow():
        task(lambda: context().key, name="own")()
"""


def test_a_key_orders_runs_and_finds_them_everywhere(site):
    up = site.up(FLOWS)
    http = httpx.Client(
        base_url=up.url, headers={"authorization": f"Bearer {up.token}"}, timeout=60
    )
    with http, Client(url=up.url, token=up.token) as remote:
        first = site.cli("start", "order", "--key", ODD).stdout.strip()
        second = remote.start("order", key=ODD)
        third = site.client.start("order", key=ODD)
        number = http.post("/api/workflows/order/runs", json={"key": 42}).json()["id"]
        for run in (first, number):
            eventually(lambda run=run: site.client.show(run).tasks["check"].state == "waiting")

        document = site.json("show", first)
        assert document["key"] == document["tasks"]["own"]["result"] == ODD
        assert [run["id"] for run in site.json("runs", "--key", ODD)] == [third, second, first]
        assert [(run.id, run.key) for run in remote.runs("order", key=42)] == [(number, "42")]
        assert repr(ODD) in site.cli("show", first).stdout
        assert f"behind run {first}, which has the same key, {ODD!r}" in site.client.why(second)
        assert f"behind run {second}" in site.client.why(third)

        query = urlencode({"key": ODD})
        listing, page = http.get(f"/runs?{query}").text, http.get(f"/runs/{first}").text
        assert (first in listing, number in listing) == (True, False)
        assert "<i>" not in listing + page
        assert ODD in html.unescape(page)
        assert "1 run for each key" in http.get("/workflows/order").text
        for bad in ("", "x" * 5000, "\x1b[2J"):
            with pytest.raises(HeadraceError, match="The key cannot be used"):
                remote.start("order", key=bad)
            refused = http.post("/api/workflows/order/runs", json={"key": bad})
            assert refused.is_client_error
            assert "The key cannot be used" in refused.text

        assert site.json("cancel", "--workflow", "order", "--key", ODD)["count"] == 3
        eventually(lambda: len(remote.runs(key=ODD, states=["cancelled"])) == 3)
        assert remote.repair_runs("order", states=["cancelled"], key=42, dry_run=True).count == 0
        site.client.approve(number)
        (follower,) = site.ended("follow")
        assert follower.key == follower.tasks["own"].result == "42"


def test_run_takes_a_key_that_stays_text_in_a_command(site):
    flows = site.write(
        "flows.py",
        """
        from headrace import *

        @workflow
        def flow():
            shell("printf %s {{ key }} > {{ var.out }}", name="echo")
        """,
    )
    out = flows.parent / "out"
    site.cli("run", str(flows), "--key", ODD, env={"HEADRACE_VAR_OUT": str(out)})
    assert out.read_text() == ODD
