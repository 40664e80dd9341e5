"""An installation is backed up in the middle of its work, and goes on from the backup."""

import os
import pty
import subprocess
from contextlib import contextmanager, suppress

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from headrace import Client
from tests.support.site import HEADRACE, Site, ready, states

WORKFLOWS = """
    @task
    def note():
        mark(context().workflow + " " + context().variable("region"))
        print("noted")

    @workflow(on=Asset("orders") & Asset("rates"))
    def joined():
        note()

    @workflow(on=Asset("orders"))
    def each_order():
        note()

    @workflow(on=Topic({topic!r}, start="earliest"))
    def each_record():
        note()

    @workflow(on=FileArrival({inbox!r}, settle="10ms"))
    def each_file():
        note()

    @task
    def large():
        return "x" * 200_000

    @task
    def measure(text):
        return len(text)

    @workflow
    def release():
        approval(name="review") >> measure(large())

    @task
    def pay():
        mark("pay")
        gate("bank")

    @workflow
    def payment():
        pay()
"""


@contextmanager
def elsewhere(site, bus):
    (folder := site.folder / "elsewhere").mkdir()
    with Site(folder, bus or str(folder / "bus"), f"{site.namespace}-2") as other:
        yield other


@pytest.mark.parametrize("kind", ["embedded", pytest.param("kafka", marks=pytest.mark.integration)])
def test_work_in_progress_goes_on_and_nothing_runs_twice(site, kind, request):
    topic, inbox, bank = f"shop-{site.namespace}", site.folder / "inbox", site.gate("bank")
    inbox.mkdir()
    up = site.up(WORKFLOWS.format(topic=topic, inbox=str(inbox)), "--slots", "4")
    client = site.client
    client.set_variable("region", "north")
    token = client.create_token("ci", "viewer").token
    client.emit("orders", id="first")
    client.produce(topic, {"n": 1})
    (inbox / "first.csv").write_text("1")
    (order,), *_ = [site.ended(name) for name in ("each_order", "each_record", "each_file")]
    release, payment = client.start("release"), client.start("payment")
    site.reaches("waiting", "review")
    site.reaches("success", "large")
    bank.wait_for_task()
    assert site.json("backup", "monday")["size"] == (site.folder / "monday").stat().st_size
    up.kill()
    up.wait()

    bus = request.getfixturevalue("kafka").address if kind == "kafka" else None
    with elsewhere(site, bus) as restored:
        assert restored.json("restore", site.folder / "monday")["warnings"] == []
        client = restored.client
        assert client.show(order.id) == order
        assert "noted" in restored.cli("logs", order.id).stdout
        assert "restore" in restored.cli("audit").stdout
        up = restored.popen("up", site.project, env={"HEADRACE_LEASE": "3s"})
        with Client(url=ready(up).url, token=token) as viewer:
            assert viewer.show(order.id).state == "success"

        client.approve(release)
        assert client.wait(release).tasks["measure"].result == 200_000
        lost = client.wait(payment)
        assert states(lost) == {"pay": "failed"}
        client.emit("rates")
        restored.ended("joined")
        for id in ("first", "second"):
            client.emit("orders", id=id)
        client.produce(topic, {"n": 2})
        (inbox / "second.csv").write_text("2")
        events = {
            name: [run.events[0] for run in restored.ended(name, 2)]
            for name in ("each_order", "each_record", "each_file")
        }
        assert [each.id for each in events["each_order"]] == ["first", "second"]
        assert [each.data for each in events["each_record"]] == [{"n": 1}, {"n": 2}]
        assert events["each_file"][1].name.endswith("second.csv")
        twice = [f"{name} north" for name in events] * 2
        assert sorted(site.marks()) == sorted(["pay", "joined north", *twice])
        assert "records_lost" not in up.log.read_text()
        assert (client.doctor(), client.dead_letters()) == ([], [])


@pytest.mark.integration
def test_a_trigger_whose_topic_stays_behind_is_warned_of(kafka_site, kafka):
    site, topic = kafka_site, f"shop-{kafka_site.namespace}"
    admin = AdminClient({"bootstrap.servers": kafka.servers})
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    site.define(WORKFLOWS.format(topic=topic, inbox="/inbox"))
    site.cli("deploy", site.project)
    site.cli("backup", "monday")
    assert "warning" not in site.cli("restore", "monday", "--namespace", f"{topic}-2").stderr
    moved = site.cli("restore", "monday", "--bus", site.folder / "moved")
    assert f"warning: each_record has not read the topic {topic} that is here" in moved.stderr


@pytest.mark.integration
def test_a_terminal_shows_progress(site):
    site.define("workflow(name='idle')(lambda: sleep('1s'))")
    site.cli("deploy", site.project)
    for arguments, stage in ((["backup"], "Copying"), (["restore", "--bus", "new"], "Restoring")):
        ours, theirs = pty.openpty()
        env, shown = os.environ | site.env | {"TERM": "xterm"}, b""
        command = [*HEADRACE, *arguments, "monday"]
        with subprocess.Popen(command, cwd=site.folder, env=env, stderr=theirs) as process:
            os.close(theirs)
            with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
                while piece := terminal.read(4096):
                    shown += piece
        assert process.returncode == 0
        assert "100%" in shown.decode().rpartition(stage)[2]
