"""The two worked examples do what their READMEs say, with real servers."""

import json
import shutil
import subprocess
import sys
import threading
from decimal import Decimal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pytest

from tests.support.dbt import put_dbt_on_path
from tests.support.paths import CHECKOUT

EXAMPLES = CHECKOUT / "examples"


@pytest.fixture
def oncall(site, mailbox):
    site.env["HEADRACE_SECRET_ONCALL"] = mailbox.url
    return mailbox


def test_a_vendors_bad_file_raises_an_alert_and_is_repaired(site, oncall):
    put_dbt_on_path(site)
    shutil.copytree(EXAMPLES / "vendor", site.project, dirs_exist_ok=True)
    site.env["HEADRACE_SECRET_WAREHOUSE"] = "duckdb:///warehouse.duckdb"
    site.up()
    site.client.pause("build")  # dbt takes seconds, so one build has to do for both files
    shutil.copytree(site.project / "samples", site.folder / "next").rename(site.folder / "inbox")

    failed = site.reaches("failed")
    assert "bad.csv, line 2: the amount 'ten'" in oncall.next().get_content()
    while not site.client.discard("build"):  # the good file's update, which did not wait
        pass
    (bad,) = (site.folder / "working").glob("*-bad.csv")
    bad.write_text(bad.read_text().replace("Initech,ten", '"Two\nlines",10'))
    site.cli("repair", failed.run_id, "--wait")
    assert json.loads(site.client.report(failed.run_id, "summarise", 2).content)["rows"] == [
        ["bad.csv", "2026-03-02", "1", "10"],
        ["good.csv", "2026-03-01", "2", "1230.50"],
        ["good.csv", "2026-03-02", "1", "-4.25"],
    ]

    site.client.resume("build")
    assert [run.state for run in site.ended("build", 2)] == ["skipped", "success"]
    with duckdb.connect(site.folder / "warehouse.duckdb") as warehouse:
        revenue = warehouse.sql("select revenue from revenue order by day").fetchall()
        first = warehouse.sql("select order_id, customer from orders order by 1").fetchall()[0]
    assert revenue == [(Decimal("1230.50"),), (Decimal("5.75"),)]
    assert first == ("007", "Café Zoë")
    archived = [file.name.partition("-")[2] for file in (site.folder / "archive").iterdir()]
    assert sorted(archived) == ["bad.csv", "good.csv"]
    assert [*(site.folder / "inbox").iterdir(), *(site.folder / "working").iterdir()] == []


def test_the_vendor_projects_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=EXAMPLES / "vendor", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def api(site):
    handler = partial(SimpleHTTPRequestHandler, directory=site.folder / "api")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_knowledge_base_waits_for_each_date_and_a_month_is_backfilled(site, oncall, api):
    shutil.copytree(EXAMPLES / "knowledge", site.project, dirs_exist_ok=True)
    subprocess.run([sys.executable, site.project / "make_sources.py"], cwd=site.folder, check=True)
    site.env |= {"HEADRACE_VAR_API": api, "HEADRACE_SECRET_CATALOG": "sqlite:///catalog.db"}
    # The test cannot wait for 06:00, and must not meet a real tick at 02:00.
    source = (
        (site.project / "workflows.py").read_text().replace("0 2 * * *", "0 0 2 * 1 ? 2026,2099")
    )
    site.write("workflows.py", source.replace("0 6 * * *", "*/2 * * * * ?"))
    site.up()
    month = ("--from", "2026-01-01", "--to", "2026-01-31", "--concurrency", 4)

    site.cli("backfill", "fetch_articles", *month)
    while "asset products for 2026-01-01 to 2026-01-31." not in oncall.next().get_content():
        pass
    assert site.client.runs("rebuild") == []
    site.cli("backfill", "fetch_products", *month)

    rebuilt = {run.partition: run.state for run in site.ended("rebuild", 31)}
    assert rebuilt == {f"2026-01-{day:02}": "success" for day in range(1, 32)}
    index = json.loads((site.folder / "store/2026-01-17/index.json").read_text())
    assert index["turbines"] == [f"{of} of 2026-01-17" for of in ("Article", "Product", "Question")]
    assert "success  2026-01-17  " in site.cli("runs", "rebuild").stdout
