"""`wait_for_event` and `cancel_on` through deploys, outages and `headrace run`."""

import json
import shlex
import time

import httpx
import pytest

from tests.support.probes import eventually
from tests.support.user_topics import KafkaTopic

FLOW = """
    @workflow(on=Asset("orders").key_by("data.id"), cancel_on=Asset("withdrawn").key_by("data.id"))
    def flow():
        wait_for_event(Asset("{paid}").key_by("data.id"), timeout="1h", name="paid")
    """


def test_a_run_keeps_listening_through_a_deploy_and_says_what_for(site):
    site.define(FLOW.format(paid="payments"))
    site.cli("deploy", site.project)
    _, _, console = site.serve("trigger", "planner", "console")
    for id in "ab":
        site.client.emit("orders", data={"id": id})
    eventually(lambda: len(site.client.runs(states=["running"])) == 2)
    runs = {run.key: run.id for run in site.client.runs()}
    site.reaches("waiting", "paid", runs["a"])

    token = site.client.create_token("reader").token

    def page(path):
        return httpx.get(
            console.url + path, headers={"authorization": f"Bearer {token}"}, timeout=60
        ).text

    waits = "from asset payments key_by("
    assert waits in site.client.why(runs["a"])
    assert waits in site.client.show(runs["a"]).tasks["paid"].reason
    assert waits in page(f"/runs/{runs['a']}?task=paid")

    site.define(FLOW.format(paid="receipts"))
    assert "still listen to asset payments" in site.client.deploy(site.project).warnings[0]
    site.client.emit("payments", data={"id": "a"})
    site.client.emit("withdrawn", id="w-1", data={"id": "b"})
    ended = {run.key: run for run in site.ended("flow", 2)}
    assert ended["a"].tasks["paid"].result == {"id": "a"}
    for text in (site.client.why(runs["b"]), page(f"/runs/{runs['b']}")):
        assert "Cancelled by the event w-1 of asset withdrawn" in text

    last = site.client.deploy(site.project)
    assert (last.changed, last.warnings) == (["flow"], [])


@pytest.mark.integration
def test_one_topic_starts_ends_and_cancels_runs_while_most_of_it_is_lag(kafka_site, kafka):
    site, topic = kafka_site, KafkaTopic(kafka, f"{kafka_site.namespace}-shop").create()
    first = [("placed", "gone"), ("withdrawn", "gone"), ("withdrawn", "back"), ("placed", "back")]
    records = [*first, *(("placed", number) for number in range(3000)), ("paid", "back")]
    values = [json.dumps({"what": what, "id": id}) for what, id in records]
    topic.send(*values, timestamp=int(time.time() * 1000))  # so only their offsets order them
    site.up(
        f"""
        shop = Topic("{topic.name}", "earliest").key_by("data.id")

        def only(what):
            return shop.where(f"data.what == {{what!r}}")

        @workflow(on=only("placed"), cancel_on=only("withdrawn"), max_concurrent_runs=1)
        def flow():
            wait_for_event(only("paid"))
        """
    )
    ended = {run.key: run.state for run in site.ended("flow", 2)}
    assert ended == {"gone": "cancelled", "back": "success"}
    assert len(site.client.runs(limit=10**6)) < 3000


def test_run_prints_the_command_that_sends_the_event(site):
    site.define(
        """
        @workflow
        def flow():
            wait_for_event(Topic("payments").key_by("data.id"), key=7)
        """
    )
    run = site.popen("run", site.project, env={"COLUMNS": "500"})
    hint = next(line for line in run.stdout if "To send one" in line)
    command = shlex.split(hint.partition("headrace ")[2].replace("JSON", "'{\"id\": 7}'"))
    site.cli(*command)
    assert run.wait() == 0


def test_run_refuses_a_wait_that_only_a_console_could_end(site):
    site.define(
        """
        @workflow
        def flow():
            wait_for_event(Webhook("paid", secret="hook").key_by("data.id"), key=7)
        """
    )
    assert "has no console" in site.cli("run", site.project, status=2).stderr
