"""The Java example, as docs/reference/contract.md has it run, against a real broker."""

import os
import subprocess

from tests.support import schemas

EXAMPLE = schemas.FOLDER.parent / "examples" / "java"
QUICK_START = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
FLOW = """
@task
def rows():
    return context().events[0].data["rows"]

@workflow(on=Asset("orders"))
def report():
    rows()
"""


def test_java_publishes_an_update_and_decodes_the_status_of_its_run(kafka, kafka_site, tmp_path):
    jars = tmp_path / "jars"
    fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
    subprocess.run(
        ["mvn", "--batch-mode", "--quiet", *fetch],
        cwd=EXAMPLE,
        env=os.environ | QUICK_START,
        check=True,
    )
    kafka_site.up(FLOW)

    update = ["orders", "batch-7", '{"rows": 12}']
    java = subprocess.run(
        ["java", "-cp", f"{jars}/*", "UpdateAndFollow.java", kafka.servers, *update],
        cwd=EXAMPLE,
        env=os.environ | kafka_site.env | QUICK_START,
        capture_output=True,
        text=True,
        timeout=80,
    )

    assert java.returncode == 0, java.stderr[-3000:]
    (run,) = kafka_site.ended("report")
    assert (run.events[0].id, run.tasks["rows"].result) == ("batch-7", 12)
    assert java.stdout.splitlines()[-2:] == [f"report {run.id} running", f"report {run.id} success"]
