"""Real services, on a bus that is not what it was."""

import json
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from headrace import Client
from tests.support.damage import Topics, cut_last_batches
from tests.support.kafka import Broker
from tests.support.receivers import webhook  # noqa: F401
from tests.support.site import HEADRACE, Site

FLOWS = """
    @workflow(on=Asset("orders"), max_concurrent_runs=50, notify={{"failure": {url!r}}})
    def ingest(): sleep("1ms")

    @workflow(notify={{"failure": {url!r}}})
    def fragile(): shell("false", name="fail")
"""


@pytest.fixture
def hook(webhook):  # noqa: F811
    return webhook()


@pytest.fixture
def flows(hook):
    return FLOWS.format(url=hook.url)


@pytest.fixture
def topics(kafka, kafka_site):
    kafka_site.env["HEADRACE_PARTITIONS"] = "1"
    return Topics(kafka, kafka_site.namespace)


def updates(*numbers):
    """With no id, so that nothing but its position keeps one from running twice."""
    return [json.dumps({"asset": "orders", "data": {"n": n}}) for n in numbers]


def handled(site, last):
    """The number in each update that has a run, once the run of `last` has ended."""
    numbers, statuses = [], site.client.watch("ingest", from_start=True)
    while last not in numbers:
        if (status := next(statuses)).state == "success":
            numbers += [each.data["n"] for each in site.client.show(status.run_id).events]
    return sorted(numbers)


def stop(process):
    process.terminate()
    process.wait()


def wait_for_log(process, text):
    while text not in process.log.read_text():
        assert process.poll() is None
        time.sleep(0.05)


def health(up):
    try:
        return urlopen(f"{up.url}/healthz").read().decode()
    except HTTPError as error:
        with error:
            return error.read().decode()


@pytest.mark.integration
@pytest.mark.timeout(400)  # it starts a broker three times
def test_a_power_cut_repeats_no_run_and_no_alert(needs_kafka, tmp_path, flows, hook):
    with Broker(tmp_path / "kafka") as broker, Site(tmp_path, broker.address, "cut") as site:
        site.env["HEADRACE_PARTITIONS"] = "1"
        up, topics = site.up(flows), Topics(broker, "cut")
        first = site.client.start("fragile")
        assert first in hook.next()["message"]
        topics.produce("asset-updates", *updates(1, 2, 3))
        assert handled(site, 3) == [1, 2, 3]
        topics.produce("asset-updates", *updates(4))
        handled(site, 4)
        site.cli("status")  # the services commit what they have read, in order to answer
        stop(up)
        broker.stop()
        cut_last_batches(broker, "cut.asset-updates", 1)
        cut_last_batches(broker, "cut.run-status", 2)  # the end of the last run, and its marker
        broker.start()
        up = site.up()
        topics.produce("asset-updates", *updates(5))
        assert handled(site, 5) == [1, 2, 3, 5]
        second = site.client.start("fragile")
        assert second in hook.next()["message"]
        assert "asset-updates" in up.log.read_text()

        # Now under running services, which cannot look until the lost record is written over.
        site.cli("status")
        site.client.runs()
        up.send_signal(signal.SIGSTOP)
        broker.stop()
        cut_last_batches(broker, "cut.asset-updates", 1)
        cut_last_batches(broker, "cut.run-status", 1)  # only a marker, so a transaction is open
        broker.start()
        assert len(site.client.runs("ingest")) == 5
        topics.produce("asset-updates", *updates(6, 7))
        up.send_signal(signal.SIGCONT)
        assert handled(site, 7) == [1, 2, 3, 5, 6, 7]
        site.cli("doctor")


@pytest.mark.integration
def test_a_replaced_input_stops_its_partition_until_it_is_repaired(kafka_site, topics, flows, hook):
    site, up = kafka_site, kafka_site.up(flows)
    topics.produce("asset-updates", *updates(1, 2))
    handled(site, 2)
    up.send_signal(signal.SIGSTOP)
    topics.refill("asset-updates", *updates(3, 4, 5))
    up.send_signal(signal.SIGCONT)

    assert "asset-updates" in hook.next()["message"]
    assert "trigger partition 0 is stopped" in health(up)
    assert "asset-updates" in site.cli("status", status=3).stdout
    report = site.cli("doctor", status=3).stdout
    assert all(word in report for word in ("asset-updates", "resume", "reread", "skip"))
    assert "Choose one" in site.cli("doctor", "--repair", status=2).stderr

    site.cli("doctor", "--repair", "--choose", "resume")
    assert handled(site, 5) == [1, 2, 3, 4, 5]
    assert health(up) == "ok\n"
    assert site.client.audit()[0].verb == "doctor"


@pytest.mark.integration
@pytest.mark.parametrize("way", ["cache", "resume"])
def test_lost_state_runs_nothing_again(kafka_site, topics, flows, way):
    site, up = kafka_site, kafka_site.up(flows)
    topics.produce("asset-updates", *updates(1, 2))
    handled(site, 2)
    stop(up)
    topics.replace("trigger-state")
    if way != "cache":
        shutil.rmtree(site.folder / ".cache")
    topics.produce("asset-updates", *updates(3))
    up = site.up()
    assert "trigger-state" in site.cli("status", status=3).stdout
    assert len(site.client.runs("ingest")) == 2
    # A restored copy could not tell that state was lost, and would run every update again.
    assert "headrace doctor" in site.cli("backup", "copy", status=3).stderr
    assert not (site.folder / "copy").exists()

    site.cli("doctor", "--repair", "--choose", way)
    assert handled(site, 3) == [1, 2, 3]
    site.cli("backup", "copy")


@pytest.mark.integration
def test_state_that_is_replaced_under_its_owner_is_not_written_on(kafka_site, topics, flows):
    site, up = kafka_site, kafka_site.up(flows)
    topics.produce("asset-updates", *updates(1))
    handled(site, 1)
    topics.replace("trigger-state")
    topics.produce("asset-updates", *updates(2))
    wait_for_log(up, "headrace doctor")
    site.cli("doctor", "--repair", "--choose", "cache")
    assert handled(site, 2) == [1, 2]


@pytest.mark.integration
def test_partitions_that_are_added_to_asset_updates_are_read(kafka_site, topics, flows):
    site = kafka_site
    site.env["HEADRACE_PARTITIONS"] = "2"
    up = site.up(flows)
    topics.grow("asset-updates", 5)
    for number in range(5):
        topics.produce("asset-updates", *updates(number), partition=number)
    assert [number in handled(site, number) for number in range(5)] == [True] * 5
    stop(up)
    topics.grow("asset-updates", 6)
    topics.produce("asset-updates", *updates(5), partition=5)
    up = site.up()
    assert handled(site, 5) == [0, 1, 2, 3, 4, 5]
    assert site.client.assets()[0].updates == 6

    topics.grow("planner-state", 3)
    wait_for_log(up, "Only asset-updates may")
    assert "planner-state" in site.cli("doctor", status=3).stdout
    assert "Only asset-updates may" in site.cli("status", status=3).stderr


@pytest.mark.integration
def test_a_header_name_that_is_not_text_makes_a_dead_letter(kafka_site, topics, flows):
    site = kafka_site
    site.up(flows)
    topics.produce("asset-updates", *updates(1))
    topics.produce_with_bad_header("asset-updates", *updates(2, 3, 4))
    assert handled(site, 4) == [1, 2, 4]
    (letter,) = site.client.dead_letters()
    assert "header" in letter.reason
    assert site.client.assets()[0].updates == 3


def test_an_older_bus_beside_a_newer_cache_shows_what_the_bus_has(site, flows):
    bus, older = Path(site.bus), site.folder / "older.sqlite"
    up = site.up(flows)
    with closing(sqlite3.connect(bus / "bus.sqlite")) as file:
        file.execute("VACUUM INTO ?", (str(older),))
    site.cli("start", "ingest", "--wait")
    up.kill()
    up.wait()
    for file in bus.glob("bus.sqlite*"):
        file.unlink()
    older.rename(bus / "bus.sqlite")

    site.up()
    # With a cache of its own, so that the other sees a log that is as long as it was.
    site.cli("start", "fragile", "--wait", status=1, env={"HEADRACE_CACHE_DIR": "other"})
    assert [(it["workflow"], it["state"]) for it in site.json("runs")] == [("fragile", "failed")]
    site.cli("start", "ingest", "--wait")
    site.cli("doctor")


def test_the_doctors_question_can_be_interrupted_or_answered(site, flows):
    site.cli("deploy", site.define(flows).parent)
    with closing(sqlite3.connect(Path(site.bus, "bus.sqlite"))) as file, file:
        file.execute("DELETE FROM partitions WHERE topic LIKE '%.notifier-inbox'")

    def answer(act):
        ours, theirs = pty.openpty()
        command = [*HEADRACE, "doctor", "--repair"]
        options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "cwd": site.folder}
        with open(ours, "r+b", 0) as terminal, open(theirs):
            process = subprocess.Popen(command, env=os.environ | site.env, **options)
            try:
                shown = b""
                while b"Enter to leave it" not in shown:
                    shown += terminal.read(4096)
                act(process, terminal)
                return process.wait(60)
            finally:
                process.kill()
                process.wait()

    mistyped = site.cli("doctor", "--repair", "--choose", "create", "--topic", "inbox", status=2)
    assert "notifier-inbox" in mistyped.stderr
    assert answer(lambda process, _: process.send_signal(signal.SIGINT)) == 130
    assert answer(lambda _, terminal: terminal.write(b"\n")) == 3
    assert answer(lambda _, terminal: terminal.write(b"yes\ncreate\n")) == 0


@pytest.mark.integration
def test_a_stopped_notifier_still_tells_of_it(kafka_site, topics, flows, hook):
    site, up = kafka_site, kafka_site.up(flows)
    site.cli("status")
    stop(up)
    topics.delete("notifier-state")
    assert "doctor --repair" in site.cli("status", status=3).stderr
    site.cli("doctor", "--repair", "--choose", "create", status=3)
    up = site.up()
    assert "notifier-state" in hook.next()["message"]

    with Client(url=up.url, token=up.token) as client:
        (finding,) = client.doctor()
        assert [each.name for each in finding.ways] == ["cache", "resume", "reread", "skip"]
        assert client.repair_bus("cache", topic="notifier-state") == [finding]
        assert client.doctor() == []


@pytest.mark.integration
def test_a_runner_whose_inbox_is_replaced_runs_each_task_once(kafka_site, topics):
    site = kafka_site
    site.up("@workflow\ndef flow(): task(mark)('ran')")
    site.cli("start", "flow", "--wait")
    topics.replace("task-assigned")
    site.cli("start", "flow", "--wait")
    assert site.marks() == ["ran", "ran"]


@pytest.mark.integration
def test_an_update_after_a_loss_counts_though_the_deploy_saw_its_offset(kafka_site, topics, flows):
    site = kafka_site
    site.cli("deploy", site.define("@workflow\ndef ingest(): sleep('1ms')").parent)
    topics.produce("asset-updates", *updates(1, 2, 3))
    up = site.up(flows)
    topics.produce("asset-updates", *updates(4))
    assert handled(site, 4) == [4]
    stop(up)
    topics.replace("asset-updates")
    topics.produce("asset-updates", *updates(5))
    site.cli("doctor", "--repair", "--choose", "reread")
    site.up()
    assert handled(site, 5) == [4, 5]
