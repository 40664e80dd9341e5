"""The main job, with every service in a process of its own and strangers at both ends."""

import io
import json
import shutil
from collections import Counter
from pathlib import Path

import fastavro
from confluent_kafka import Consumer, Producer

from tests.support.paths import CHECKOUT
from tests.support.site import states

SCHEMAS = CHECKOUT / "schemas"
SERVICES = ("trigger", "planner", "dispatcher", "runner")
MAIN_JOB = """
    orders = Asset("orders")

    @task
    def arrived():
        mark("arrived")
        return sorted(str(path) for path in context().files)

    @task
    def load(path, region):
        mark(f"load {os.path.basename(path)} {region}")
        if path.endswith("b.csv"):
            gate("load")
        return len(open(path).readlines())

    @branch
    def by_size(counts):
        mark("by_size")
        return "rebuild" if sum(counts) > 4 else "append"

    @task
    def write(how):
        mark(how)

    @task(run_if="none_failed_min_one_success", outlets=[orders])
    def publish():
        mark("publish")

    @workflow(on=FileArrival("inbox", pattern="*.csv", settle="300ms"))
    def ingest(region: str = "eu"):
        counts = load.map(arrived(), region=region)
        arms = [write.options(name=how)(how) for how in ("rebuild", "append")]
        by_size(counts) >> arms >> publish()

    @task
    def summarise():
        mark("summarise")
        return [event.data for event in context().events]

    @workflow(on=orders)
    def report():
        summarise()
"""
EACH_TASK_ONCE = Counter(
    ["arrived", "load a.csv eu", "load b.csv eu", "by_size", "rebuild", "publish", "summarise"]
)


def deploy_and_forget_the_source(site):
    site.define(MAIN_JOB)
    site.cli("deploy", site.project)
    shutil.rmtree(site.project)


def drop_files(site):
    staged = site.folder / "staged"
    staged.mkdir()
    (staged / "a.csv").write_text("1\n2\n")
    (staged / "b.csv").write_text("1\n2\n3\n")
    staged.rename(site.folder / "inbox")


def test_the_main_job_on_the_embedded_bus(site):
    run_the_main_job_while_the_planner_loses_its_life_and_its_disk(site)


def test_the_main_job_on_kafka_with_an_update_sent_twice_by_a_stranger(kafka_site, kafka):
    site = kafka_site
    run_the_main_job_while_the_planner_loses_its_life_and_its_disk(site)
    producer = Producer({"bootstrap.servers": kafka.servers})
    for id in ("batch-7", "batch-7", "last"):
        update = json.dumps({"asset": "orders", "id": id})
        producer.produce(f"{site.namespace}.asset-updates", update, key="orders")
    assert producer.flush(30) == 0

    assert [run.events[0].id for run in site.ended("report", 3)[1:]] == ["batch-7", "last"]
    events = read_run_status(kafka, site.namespace, "avro", until_successes=4)
    assert Counter(event["state"] for event in events) == {"queued": 4, "running": 4, "success": 4}
    assert Counter(site.marks()) == EACH_TASK_ONCE + Counter(summarise=2)


def run_the_main_job_while_the_planner_loses_its_life_and_its_disk(site):
    deploy_and_forget_the_source(site)
    _, planner, _, _ = site.serve(*SERVICES)
    load = site.gate("load")
    drop_files(site)

    load.wait_for_task()
    site.reaches("success", task="load[0]")
    planner.kill()
    planner.wait()
    shutil.rmtree(planner.home)
    load.open()
    site.serve("planner")

    (ingest,), (report,) = site.ended("ingest"), site.ended("report")
    assert (ingest.state, report.state) == ("success", "success")
    assert [Path(event.name).name for event in ingest.events] == ["a.csv", "b.csv"]
    assert ingest.tasks["load"].result == [2, 3]
    assert states(ingest) == {
        "arrived": "success",
        "load": "success",
        "rebuild": "success",
        "append": "skipped",
        "by_size": "success",
        "publish": "success",
    }
    assert Counter(site.marks()) == EACH_TASK_ONCE


def test_repeats_and_garbage_on_any_partition_block_nothing(kafka_site, kafka):
    site, status_format = kafka_site, "json"
    deploy_and_forget_the_source(site)
    site.serve(*SERVICES, env={"HEADRACE_STATUS_FORMAT": status_format})
    topic = f"{site.namespace}.asset-updates"
    update = json.dumps({"asset": "orders", "id": "batch-7", "data": {"rows": 12}})
    producer = Producer({"bootstrap.servers": kafka.servers, "compression.type": "zstd"})
    # On every partition the repeat comes before a last update, which shows that it was handled.
    for partition in range(4):
        producer.produce(topic, b"\xff not an update" * 50, partition=partition)
        producer.produce(topic, update, key=f"any key {partition}", partition=partition)
        producer.produce(topic, '{"asset": "orders", "data": "last"}', partition=partition)
    assert producer.flush(30) == 0

    events = read_run_status(kafka, site.namespace, status_format, until_successes=5)

    runs = site.json("runs", "report")
    assert Counter(json.dumps(run["events"][0]["data"]) for run in runs) == {
        '{"rows": 12}': 1,
        '"last"': 4,
    }
    (first,) = [run["id"] for run in runs if run["events"][0]["id"] == "batch-7"]
    assert site.json("show", first)["tasks"]["summarise"]["result"] == [{"rows": 12}]
    seen = [event["state"] for event in events if event["run_id"] == first]
    assert seen == ["queued", "running", "success"]
    letters = site.json("dead-letters")
    assert len(letters) == 4
    assert "neither single-object Avro nor JSON" in letters[0]["reason"]


def read_run_status(kafka, namespace, status_format, until_successes):
    schema = json.loads((SCHEMAS / "run-status.v2.avsc").read_text())
    canonical = fastavro.schema.to_parsing_canonical_form(schema)
    header = b"\xc3\x01" + bytes.fromhex(fastavro.schema.fingerprint(canonical, "CRC-64-AVRO"))
    consumer = Consumer(
        {"bootstrap.servers": kafka.servers, "group.id": namespace, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([f"{namespace}.run-status"])
    events = []
    while sum(event["state"] == "success" for event in events) < until_successes:
        if (record := consumer.poll(1)) is None:
            continue
        if status_format == "json":
            events.append(json.loads(record.value()))
        else:
            assert record.value()[:10] == header
            events.append(fastavro.schemaless_reader(io.BytesIO(record.value()[10:]), schema))
        headers = dict(record.headers())
        assert headers["content-type"] == f"application/{status_format}".encode()
        assert headers["ce_specversion"] == b"1.0"
        assert headers["ce_type"] == b"headrace.RunStatus"
        assert headers["ce_id"] == events[-1]["id"].encode()
        assert {"id", "time", "workflow", "run_id", "state"} <= events[-1].keys()
    consumer.close()
    return events
