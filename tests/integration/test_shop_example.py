"""The example of orders and payments does what its README says, on both buses."""

import os
import shutil
import subprocess
import sys
from datetime import datetime

from tests.support.paths import CHECKOUT
from tests.support.site import states
from tests.support.user_topics import KafkaTopic


def test_paid_orders_are_shipped_at_the_carriers_rate_and_the_others_are_not(any_site, request):
    site = any_site
    shutil.copytree(CHECKOUT / "examples/shop", site.project, dirs_exist_ok=True)
    flows = site.project / "workflows.py"
    script = site.project / "send_orders.py"
    for file in (flows, script):  # tests share a broker
        file.write_text(file.read_text().replace('"shop.', f'"{site.namespace}-shop.'))
    if site.bus.startswith("kafka"):
        for name in ("orders", "payments"):
            KafkaTopic(request.getfixturevalue("kafka"), f"{site.namespace}-shop.{name}").create(3)
    assert site.client.deploy(site.project).warnings == []
    # Before the services start, so that no payment is late however slow this machine is.
    subprocess.run([sys.executable, script], env=os.environ | site.env, check=True)
    site.up()

    runs = {run.params["order"]: run for run in site.ended("fulfil", 7)}
    shipped = [runs[f"A-{number}"].tasks["ship"].result for number in range(1, 6)]
    assert [each["insured_cents"] for each in shipped] == [1250, 200, 300, 400, 500]
    times = sorted(datetime.fromisoformat(each["at"]).timestamp() for each in shipped)
    assert min(times[n + 2] - times[n] for n in range(3)) > 0.9
    assert runs["A-6"].state == "cancelled"
    assert "withdrawn" in runs["A-6"].reason
    assert (runs["A-7"].state, states(runs["A-7"])) == (
        "success",
        {"payment": "timed_out", "ship": "upstream_failed", "release_stock": "success"},
    )
