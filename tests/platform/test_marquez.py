"""Marquez, OpenLineage's reference server, builds the graph from Headrace's events."""

import json
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.kafka import free_ports
from tests.support.postgres import PASSWORD, Postgres
from tests.support.servers import skip_for_lack_of

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]


def eventually(look):
    deadline = time.monotonic() + 180
    while True:
        with suppress(httpx.HTTPError):
            if found := look():
                return found
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Marquez:
    def __init__(self, folder, database):
        self._folder = folder
        port = free_ports(2)
        self.url = f"http://127.0.0.1:{port}"
        connectors = {
            f"{name}Connectors": [{"type": "http", "bindHost": "127.0.0.1", "port": port + number}]
            for number, name in enumerate(("application", "admin"))
        }
        database.execute("create database marquez")
        login = {"user": "headrace", "password": PASSWORD, "driverClass": "org.postgresql.Driver"}
        config = {
            "server": connectors,
            "db": {"url": f"jdbc:postgresql://127.0.0.1:{database.port}/marquez"} | login,
            "migrateOnStartup": True,
            "search": {"enabled": False},
        }
        (folder / "marquez.yml").write_text(json.dumps(config))
        pom = shutil.copy(Path(__file__).with_name("marquez.pom.xml"), folder)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={folder / 'jars'}"]
        subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", pom, *goal], check=True)

    def __enter__(self):
        command = ["java", "-cp", "jars/*", "marquez.MarquezApp", "server", "marquez.yml"]
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def get(self, path, **params):
        assert self._process.poll() is None, (self._folder / "log").read_text()[-3000:]
        return httpx.get(f"{self.url}/api/v1/{path}", params=params).raise_for_status().json()

    def runs(self, job):
        runs = self.get(f"namespaces/headrace/jobs/{job}/runs")["runs"]
        return sorted(runs, key=lambda run: run["startedAt"] or "")

    def states(self, job):
        return [run["state"] for run in self.runs(job)]


@pytest.fixture
def database():
    if not (shutil.which("java") and shutil.which("mvn")):
        skip_for_lack_of("Marquez needs Java and Maven")
    with Postgres() as database:
        yield database


def test_marquez_starts_late_and_still_links_a_table_to_the_jobs_around_it(
    site, database, tmp_path_factory
):
    marquez = Marquez(tmp_path_factory.mktemp("marquez"), database)
    database.execute("create table orders as select 1 as amount")
    site.up(
        """
        @task(retries=1, retry_delay=0)
        def publish(n):
            assert n or context().attempt > 1, "not yet"

        @workflow
        def nightly():
            text = "create table totals as select sum(amount) from orders"
            sql(text, connection="shop", name="sum", outlets=[Asset("totals")])

        @workflow(on=Asset("totals"))
        def report():
            sql("select * from totals", connection="shop", name="read") >> publish.map([0, 1])
        """,
        env={
            "HEADRACE_OPENLINEAGE_URL": marquez.url,
            "HEADRACE_OPENLINEAGE_NAMESPACE": "headrace",
            "HEADRACE_SECRET_SHOP": database.url,
        },
    )
    site.client.start("nightly")
    site.ended("report")

    with marquez:
        eventually(lambda: marquez.states("report") == ["COMPLETED"])
        assert marquez.states("nightly") == marquez.states("nightly.sum") == ["COMPLETED"]
        assert sorted(marquez.states("report.publish")) == ["COMPLETED", "COMPLETED", "FAILED"]
        [failed] = [run for run in marquez.runs("report.publish") if run["state"] == "FAILED"]
        assert "not yet" in failed["facets"]["errorMessage"]["message"]
        assert failed["args"]["nominal_start_time"]
        assert marquez.get("namespaces/headrace/jobs/report.read")["parentJobName"] == "report"

        table = f"dataset:postgres://127.0.0.1:{database.port}:postgres.public.totals"
        graph = marquez.get("lineage", nodeId="job:headrace:nightly.sum")["graph"]
        edges = {(it["origin"], it["destination"]) for node in graph for it in node["outEdges"]}
        assert edges >= {
            (table.replace("totals", "orders"), "job:headrace:nightly.sum"),
            ("job:headrace:nightly.sum", table),
            (table, "job:headrace:report.read"),
            ("job:headrace:nightly.sum", "dataset:headrace:totals"),
            ("dataset:headrace:totals", "job:headrace:report"),
        }
        assert PASSWORD not in json.dumps(marquez.get("events/lineage"))
    assert site.client.dead_letters() == []
