"""Real Debezium, in Kafka Connect, sends a PostgreSQL table's changes to a workflow."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.kafka import START, Broker, free_ports
from tests.support.postgres import PASSWORD, Postgres

JAVA = os.environ | {"JAVA_TOOL_OPTIONS": Broker.java_options}
JSON = "org.apache.kafka.connect.json.JsonConverter"
FLOW = """
    users = Topic("{prefix}.public.users", start="earliest").key_by("key.id")

    @task
    def apply():
        (event,) = context().events
        return event.data and [event.data["op"], event.data["after"]]

    @workflow(on=users)
    def sync():
        apply()
"""


@pytest.fixture
def postgres():
    with Postgres() as server:
        server.execute("alter system set wal_level = logical")
        server.stop()
        server.start()
        yield server


@pytest.fixture
def jars(needs_kafka, tmp_path):
    pom = Path(__file__).with_name("debezium") / "pom.xml"
    fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={tmp_path / 'jars'}"]
    subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *fetch], env=JAVA, check=True)
    return tmp_path / "jars"


@contextmanager
def debezium(jars, kafka, postgres, prefix):
    worker = {
        "bootstrap.servers": kafka.servers,
        "listeners": f"http://127.0.0.1:{free_ports(1)}",
        "key.converter": JSON,
        "value.converter": JSON,
        "offset.storage.file.filename": "offsets",
        "plugin.discovery": "service_load",
    }
    connector = {
        "name": prefix,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "plugin.name": "pgoutput",
        "database.hostname": "127.0.0.1",
        "database.port": postgres.port,
        "database.user": "headrace",
        "database.password": PASSWORD,
        "database.dbname": "postgres",
        "topic.prefix": prefix,
        "topic.creation.default.partitions": 2,
        "topic.creation.default.replication.factor": 1,
    }
    for name, settings in (("worker", worker), ("connector", connector)):
        (jars.parent / name).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    logging = f"-Dlog4j2.configurationFile={START.with_name('log4j2.properties')}"
    main = ["org.apache.kafka.connect.cli.ConnectStandalone", "worker", "connector"]
    command = ["java", "-Xmx512m", logging, "-cp", f"{jars}/*", *main]
    with subprocess.Popen(command, cwd=jars.parent, env=JAVA) as connect:
        try:
            yield
        finally:
            connect.kill()


def test_a_snapshot_and_each_kind_of_change_arrive_in_order(postgres, jars, kafka, kafka_site):
    prefix = f"db-{kafka_site.namespace}"
    kafka_site.env["HEADRACE_PARTITIONS"] = "1"
    postgres.execute("create table users (id int primary key, name text, credit numeric(30, 2))")
    postgres.execute("insert into users values (1, 'Zoë', 1234567890123456789012345678.91)")
    with debezium(jars, kafka, postgres, prefix):
        kafka_site.up(FLOW.format(prefix=prefix))
        kafka_site.ended("sync")
        postgres.execute("insert into users values (2, 'Bo', null)")
        postgres.execute("update users set credit = -0.5 where id = 2")
        postgres.execute("delete from users where id = 2")
        runs = kafka_site.ended("sync", 5)

    assert [(run.key, run.tasks["apply"].result) for run in runs] == [
        ("1", ["r", {"id": 1, "name": "Zoë", "credit": "1234567890123456789012345678.91"}]),
        ("2", ["c", {"id": 2, "name": "Bo", "credit": None}]),
        ("2", ["u", {"id": 2, "name": "Bo", "credit": "-0.50"}]),
        ("2", ["d", None]),
        ("2", None),
    ]
    assert {run.state for run in runs} == {"success"}
    assert kafka_site.client.dead_letters() == []
