"""Job files through the command line and real runners."""

import json
import shutil
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from tests.sdk.databricks.code_files import make_wheel, source
from tests.sdk.databricks.tasks import script, typed
from tests.support.dbt import put_dbt_on_path, write_dbt_project
from tests.support.one_task import until
from tests.support.paths import CHECKOUT
from tests.support.servers import skip_for_lack_of
from tests.support.site import is_gone, states

EXAMPLE = CHECKOUT / "examples/databricks"


def job(*tasks, **fields):
    return json.dumps({"resources": {"jobs": {"job": {**fields, "tasks": tasks}}}})


def test_the_example_refreshes_its_table_only_once_the_delivery_is_complete(site):
    shutil.copytree(EXAMPLE, site.project, dirs_exist_ok=True)
    (site.project / "landing/_SUCCESS").unlink()
    (site.project / "landing/us.csv").unlink()
    site.up(None, "--target", "prod")
    (site.project / "landing/us.csv").write_text("id,amount\n3,20\n")
    (early,) = site.ended("refresh_orders")
    assert (early.state, early.tasks["inspect"].values["file_name"]) == ("success", "us.csv")
    assert (states(early)["refresh"], states(early)["not_yet"]) == ("skipped", "success")
    assert not (site.folder / "orders.db").exists()

    (site.project / "landing/_SUCCESS").touch()
    _, run = site.ended("refresh_orders", 2)
    assert [Path(event.name).name for event in run.events] == ["_SUCCESS"]
    assert {key for key, state in states(run).items() if state != "success"} == {"not_yet"}
    assert len(run.tasks["check_files"].result) == 2
    with closing(sqlite3.connect(site.folder / "orders.db")) as database:
        assert database.execute("select * from daily_orders").fetchall() == [(run.params["day"], 3)]
    assert [each.params["outcome"] for each in site.ended("audit", 2)] == ["excluded", "success"]


def test_up_follows_job_files_beside_python_and_stops_and_tells(site, mailbox):
    site.write("headrace.toml", '[databricks]\nemail = "mail"')
    site.write("late.py", "import time; time.sleep(600)")
    site.write(".gitignore", "dist/")
    make_wheel(site.project / "dist/my_tool-1.0-py3-none-any.whl", my_tool="def main(): print(7)")
    site.write(
        "hang.py",
        source(
            "from headrace import context\nfrom marks import *", "mark(os.getpid()); gate('hang')"
        ),
    )
    child = typed(
        "child",
        "run_job_task",
        job_id="${resources.jobs.count.id}",
        job_parameters={"n": "{{task.execution_count}}"},
    )
    tool = typed(
        "tool",
        "python_wheel_task",
        libraries=[{"whl": "dist/*.whl"}],
        package_name="my_tool",
        entry_point="go",
    )
    site.write("job.json", job(child, tool))
    flows = """
        @workflow
        def count(n: int): wheel("my_tool", "go", file="dist/*.whl")
    """
    up = site.up(flows, env={"HEADRACE_SECRET_MAIL": mailbox.url.partition("&to=")[0]})
    run_id = site.client.start("job")
    assert site.ended("job")[0].state == "success"
    assert site.ended("count")[0].params == {"n": 1}
    assert "7" in site.cli("logs", run_id, "tool").stdout

    gate, hang = site.gate("hang"), typed("hang", "notebook_task", notebook_path="hang.py")
    late = typed("late", "notebook_task", notebook_path="late.py") | {"timeout_seconds": 1}
    site.write("job.json", job(hang, late, email_notifications={"on_failure": ["a+b@example.com"]}))
    until(lambda: "changed" in up.log.read_text())
    run_id = site.client.start("job")
    gate.wait_for_task()
    site.reaches("timed_out", "late")
    site.client.cancel(run_id)
    mail = mailbox.next()
    assert (mail["Subject"], mail["To"]) == ("job was cancelled", "a+b@example.com")
    assert is_gone(site.marks()[0])
    (copy,) = (site.folder / ".notebooks/job" / run_id).glob("hang-1.ipynb")
    assert json.loads(copy.read_text())["cells"][0]["execution_count"] == 1


def test_a_lone_file_takes_along_the_code_above_it(site):
    site.write("src/helper.py", "NAME = 'helper'")
    site.write("shared/setup.py", source("import helper"))
    site.write(
        "src/main.py",
        source(
            "# MAGIC %run ../shared/setup",
            "open('written', 'w').write(open('helper.py').read())",
            "dbutils.notebook.exit(helper.NAME + dbutils.widgets.get('v'))",
        ),
    )
    task = typed(
        "t", "notebook_task", notebook_path="../src/main.py", base_parameters={"v": "${var.v}"}
    )
    file = site.write("resources/job.json", job(task))
    checked = site.json("validate", file, status=2)
    assert checked["workflows"]["job"]["tasks"] == {"t": {"after": []}}
    assert checked["errors"][0].startswith("job.json:1: The variable 'v' has no value")
    assert site.json("run", file, "--var", "v=!")["tasks"]["t"]["result"] == "helper!"
    (written,) = (site.folder / ".workspace/job").rglob("src/written")
    assert written.read_text() == "NAME = 'helper'"
    assert site.json("deploy", file, "--var", "v=!")["added"] == ["job"]


@pytest.mark.long
def test_the_example_on_kafka_with_separate_services(kafka_site):
    site = kafka_site
    shutil.copytree(EXAMPLE, site.project, dirs_exist_ok=True)
    (site.project / "landing/_SUCCESS").unlink()
    site.env |= {"HEADRACE_PARTITIONS": "2", "HEADRACE_SECRETS_DIR": str(site.project / "secrets")}
    site.cli("deploy", site.project, "--target", "prod")
    *_, runner = site.serve("trigger", "planner", "dispatcher", "runner")
    (site.project / "landing/_SUCCESS").touch()
    (run,) = site.ended("refresh_orders")
    assert {key for key, state in states(run).items() if state != "success"} == {"not_yet"}
    with closing(sqlite3.connect(runner.home / "orders.db")) as database:
        assert database.execute("select orders from daily_orders").fetchall() == [(3,)]


@pytest.mark.long
def test_jobs_start_by_period_by_completion_and_continuously_and_call_a_webhook(site, webhook):
    hook, tasks = webhook(), [script("t", file="ok.py")]
    site.write("ok.py", "")
    site.write("headrace.toml", '[databricks.destinations]\n"5f3a" = "oncall"')
    completion = {"jobs": [{"job_id": "${resources.jobs.timed.id}"}], "if_status": "SUCCESS"}
    jobs = {
        "timed": {"trigger": {"periodic": {"interval": 1, "unit": "MINUTES"}}},
        "follower": {
            "trigger": {"job_completion": completion},
            "webhook_notifications": {"on_success": [{"id": "5f3a"}]},
        },
        "endless": {"continuous": {}, "tasks": [script("t", file="wait.py")]},
    }
    site.write("wait.py", "from marks import gate; gate('endless')")
    cause = {"parameters": [{"name": "cause", "default": "{{job.trigger.type}}"}]}
    jobs = {key: cause | {"tasks": tasks} | fields for key, fields in jobs.items()}
    site.write("jobs.json", json.dumps({"resources": {"jobs": jobs}}))
    gate = site.gate("endless")
    site.up(None, env={"HEADRACE_SECRET_ONCALL": hook.url})
    for count in (1, 2):
        gate.open()
        assert site.ended("endless", count)[-1].params == {"cause": "continuous"}
    assert site.ended("timed")[0].params == {"cause": "periodic"}
    assert site.ended("follower")[0].params == {"cause": "job_completion"}
    assert "follower" in hook.next()["title"]


@pytest.mark.long
def test_a_timeout_or_a_cancel_ends_a_script_a_wheel_and_a_jar_with_their_children(site):
    if not shutil.which("javac"):
        skip_for_lack_of("the JAR needs a JDK")
    code = (
        "import subprocess; from marks import mark\n"
        "def main(): mark((child := subprocess.Popen(['sleep', '600'])).pid); child.wait()\n"
    )
    site.write("hang.py", f"{code}main()")
    make_wheel(site.project / "my_tool-1.0-py3-none-any.whl", my_tool=code)
    site.write(
        "Hang.java",
        """
        public class Hang {
            public static void main(String[] args) throws Exception {
                String script = "echo $$ >> \\"$0\\"; exec sleep 600";
                new ProcessBuilder("sh", "-c", script, args[0]).start().waitFor();
            }
        }
        """,
    )
    subprocess.run(["javac", "Hang.java"], cwd=site.project, check=True)
    with zipfile.ZipFile(site.project / "app.jar", "w") as archive:
        archive.write(site.project / "Hang.class", "Hang.class")
    site.up(f"""
        def hang(**options):
            script("hang.py", **options)
            wheel("my_tool", "go", file="*.whl", **options)
            jar("app.jar", [{str(site.folder / "marks")!r}], main_class="Hang", **options)
        @workflow
        def late(): hang(timeout=10)
        @workflow
        def endless(): hang()
    """)
    run_id = site.client.start("endless")
    until(lambda: len(site.marks()) == 3)
    site.client.cancel(run_id)
    assert list(states(site.ended("endless")[0]).values()) == ["cancelled"] * 3
    site.client.start("late")
    assert list(states(site.ended("late")[0]).values()) == ["timed_out"] * 3
    assert len(site.marks()) == 6
    until(lambda: all(map(is_gone, site.marks())))


@pytest.mark.long
def test_dbt(site):
    put_dbt_on_path(site)
    write_dbt_project(site)
    commands = ["dbt seed", "dbt run --vars '{day: \"{{ job.parameters.day }}\"}'"]
    task = typed("t", "dbt_task", project_directory="shop", commands=commands)
    variables = {"DATABASE": str(site.folder / "shop.duckdb")}
    site.write(
        "job.json",
        job(
            task | {"environment_variables_key": "e"},
            parameters=[{"name": "day", "default": "2026-03-01"}],
            environment_variables=[
                {"environment_variables_key": "e", "spec": {"variables": variables}}
            ],
        ),
    )
    assert site.json("run", site.project)["tasks"]["t"]["result"] == {"success": 2}
    with duckdb.connect(variables["DATABASE"]) as database:
        assert database.sql("select n from total").fetchall() == [(5,)]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_a_job_with_spark(site):
    if not shutil.which("javac"):
        skip_for_lack_of("Spark needs Java, and this test a JDK")
    site.write("write.py", "spark.range(5).write.parquet('numbers')")
    site.write(
        "read.py",
        source(
            "spark.read.parquet('numbers').createOrReplaceTempView('numbers')",
            "# MAGIC %sql select 1; select sum(id) as total from numbers where id >= :least",
            "import psutil\n"
            "(java,) = [p for p in psutil.Process().children(True) if p.name() == 'java']\n"
            "heard = {c.laddr.ip for c in java.net_connections() if c.status == 'LISTEN'}\n"
            "display(_sqldf)\n"
            "dbutils.jobs.taskValues.set('heard', [ip.removeprefix('::ffff:') for ip in heard])\n"
            "dbutils.notebook.exit([_sqldf.first().total, sc.uiWebUrl])",
        ),
    )
    site.write(
        "Master.java",
        """
        public class Master {
            public static void main(String[] args) {
                System.out.println(args[0] + System.getProperty("spark.master"));
            }
        }
        """,
    )
    subprocess.run(["javac", "Master.java"], cwd=site.project, check=True)
    with zipfile.ZipFile(site.project / "app.jar", "w") as archive:
        archive.write(site.project / "Master.class", "Master.class")
    site.write(
        "job.json",
        job(
            script("write", file="write.py"),
            typed(
                "read",
                "notebook_task",
                "write",
                notebook_path="read.py",
                base_parameters={"least": 3},
            ),
            typed(
                "jar",
                "spark_jar_task",
                "read",
                libraries=[{"jar": "app.jar"}],
                main_class_name="Master",
                parameters=["on "],
            ),
        ),
    )
    tasks = site.json("run", site.project)["tasks"]
    assert tasks["read"]["result"] == "[7, None]"
    assert (site.folder / "numbers/_SUCCESS").exists()
    assert set(tasks["read"]["values"]["heard"]) == {"127.0.0.1"}
    assert tasks["jar"]["result"] == "on local[*]"
