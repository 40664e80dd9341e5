"""A real MinIO publishes its notifications to a real Kafka broker, and `up` watches its bucket."""

import json
import os
import re
import secrets
import subprocess
import time
from contextlib import suppress

import boto3
import httpx
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.support.kafka import free_ports
from tests.support.object_stores import AWS_ENVIRONMENT, HOST, notification
from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of

pytestmark = pytest.mark.long

MINIO = CHECKOUT / ".tools/platform/bin/minio"
TOPIC = "bucket-events"
KEY, SECRET = AWS_ENVIRONMENT["AWS_ACCESS_KEY_ID"], AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]


def eventually(condition):
    """pytest's timeout ends the wait."""
    while not condition():
        time.sleep(0.1)


class Minio:
    def __init__(self, url):
        self.url = url
        self.client = boto3.client("s3", endpoint_url=url)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/minio/health/cluster").is_success

    def bucket(self, notifies=True):
        name = f"bucket-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        if notifies:
            events = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*", "s3:ObjectAccessed:*"]
            target = {"QueueArn": "arn:minio:sqs::HEADRACE:kafka", "Events": events}
            self.client.put_bucket_notification_configuration(
                Bucket=name, NotificationConfiguration={"QueueConfigurations": [target]}
            )
        return name

    def put(self, bucket, key):
        self.client.put_object(Bucket=bucket, Key=key, Body=b"1")

    def listings(self):
        """As MinIO counts them."""
        metrics = httpx.get(f"{self.url}/minio/metrics/v3/api/requests").text
        counts = re.findall(r'requests_total\{name="ListObjectsV2".*\} (\d+)', metrics)
        return sum(map(int, counts))


@pytest.fixture(scope="module")
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka.servers})


@pytest.fixture(scope="module")
def minio(kafka, admin, tmp_path_factory):
    if not MINIO.exists():
        skip_for_lack_of("it needs the MinIO that `make chaos-platform` installs")
    admin.create_topics([NewTopic(TOPIC, 3)])[TOPIC].result()
    folder, address = tmp_path_factory.mktemp("minio"), f"{HOST}:{free_ports(1)}"
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_PROMETHEUS_AUTH_TYPE": "public",
        "MINIO_NOTIFY_KAFKA_ENABLE_HEADRACE": "on",
        "MINIO_NOTIFY_KAFKA_BROKERS_HEADRACE": kafka.servers,
        "MINIO_NOTIFY_KAFKA_TOPIC_HEADRACE": TOPIC,
    }
    command = [MINIO, "server", "--quiet", "--address", address, folder / "data"]
    with pytest.MonkeyPatch.context() as patch, subprocess.Popen(command, env=env) as process:
        try:
            patch.delenv("AWS_PROFILE", raising=False)
            for name, value in AWS_ENVIRONMENT.items():
                patch.setenv(name, value)
            options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{address}"}
            server = Minio(options["endpoint_url"])
            server.env = {"HEADRACE_SECRET_STORE": json.dumps(options), "HEADRACE_PARTITIONS": "1"}
            eventually(lambda: process.poll() is not None or server.is_ready())
            yield server
        finally:
            process.kill()


def watch(site, minio, bucket, notifications, options='poll="1h"'):
    """With an hour between listings, a file can only have been found through a notification."""
    source = f"""
        @workflow(on=FileArrival("s3://{bucket}/in put", "*.csv", settle="0s", secret="store",
                                 notifications={notifications}, {options}))
        def ingest():
            task(lambda: [it.rpartition("/")[2] for it in context().files], name="names")()
    """
    return site.up(source, "--port", 0, env=minio.env)


def fired(site, runs):
    return [name for run in site.ended("ingest", runs) for name in run.tasks["names"].result]


def produce(kafka, topic, values, **where):
    producer = Producer({"bootstrap.servers": kafka.servers})
    for value in values:
        producer.produce(topic, value, **where)
    assert producer.flush(60) == 0


def test_objects_fire_at_once_and_what_came_during_a_stop_fires_after_it(kafka_site, minio):
    site, bucket = kafka_site, minio.bucket()
    up = watch(site, minio, bucket, repr(TOPIC))
    names = ["a.csv", "é +%.csv", "c.csv"]
    for count, name in enumerate(names, 1):
        minio.put(bucket, f"in put/{name}")
        assert fired(site, count) == names[:count]
    up.terminate()
    up.wait()
    minio.put(bucket, "in put/d.csv")
    watch(site, minio, bucket, repr(TOPIC))
    assert fired(site, 4) == [*names, "d.csv"]


def test_a_marker_fires_the_file_that_waited_for_it(site, minio, kafka):
    bucket, topic = minio.bucket(), f"Topic({TOPIC!r}, servers={kafka.servers!r})"
    watch(site, minio, bucket, topic, 'poll="1h", marker="{name}.done"')
    for name in ("late.csv", "a.csv", "a.csv.done"):
        minio.put(bucket, f"in put/{name}")
    assert fired(site, 1) == ["a.csv"]
    minio.put(bucket, "in put/late.csv.done")
    assert fired(site, 2) == ["a.csv", "late.csv"]


def test_a_flood_of_repeated_false_and_foreign_records_changes_nothing(site, minio, kafka):
    bucket = minio.bucket()
    watch(site, minio, bucket, f"Topic({TOPIC!r}, servers={kafka.servers!r})")
    minio.put(bucket, "in put/a.csv")
    assert fired(site, 1) == ["a.csv"]
    before, began = minio.listings(), time.monotonic()
    flood = [notification(bucket, f"in put/{name}.csv") for name in ("a", "absent")]
    flood += [notification("other", "in put/b.csv"), b"\xff", None]
    producer = Producer({"bootstrap.servers": kafka.servers})
    for _ in range(400):
        for value in flood * 10:
            producer.produce(TOPIC, value)
        producer.flush()
    minio.put(bucket, "in put/last.csv")
    assert fired(site, 2) == ["a.csv", "last.csv"]
    assert 0 < minio.listings() - before <= time.monotonic() - began + 3
    assert (len(site.client.runs()), site.client.dead_letters()) == (2, [])


def test_listings_find_files_while_the_topic_cannot_be_reached(site, minio):
    bucket, servers = minio.bucket(notifies=False), f"{HOST}:{free_ports(1)}"
    watch(site, minio, bucket, f"Topic('events', servers={servers!r})", 'poll="1s"')
    alert = site.reaches("trigger_error")
    assert f"notifications from the topic events on {servers}" in str(alert)
    minio.put(bucket, "in put/a.csv")
    assert fired(site, 1) == ["a.csv"]


def test_a_topic_may_come_late_grow_and_be_made_again(site, minio, kafka, admin):
    bucket, topic = minio.bucket(notifies=False), f"late-{site.namespace}"
    watch(site, minio, bucket, f"Topic({topic!r}, servers={kafka.servers!r})")
    assert "The topic does not exist" in str(site.reaches("trigger_error"))
    minio.put(bucket, "in put/0.csv")  # its notification is lost

    def arrives(number, partition):
        minio.put(bucket, key := f"in put/{number}.csv")
        produce(kafka, topic, [notification(bucket, key)], partition=partition)
        assert fired(site, number + 1)[-1] == f"{number}.csv"

    def create():
        eventually(lambda: not admin.create_topics([NewTopic(topic, 1)])[topic].exception())

    create()
    site.reaches("trigger_ok")
    assert fired(site, 1) == ["0.csv"]
    admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 2)
    arrives(1, partition=1)
    arrives(2, partition=1)
    admin.delete_topics([topic])[topic].result()
    create()
    arrives(3, partition=0)
    arrives(4, partition=0)
