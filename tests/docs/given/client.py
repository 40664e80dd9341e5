import subprocess
import sys
from pathlib import Path

FLOWS = """
from headrace import Asset, task, workflow

@task
def load(region): return region.upper()

@workflow
def ingest(region: str = "eu"): load(region)

@workflow(on=Asset("orders"))
def report(): load("all")
"""


def test_it_prints_the_result_and_follows_the_report(capsys):
    Path("flows.py").write_text(FLOWS)
    command = [sys.executable, "-m", "headrace_cli", "up", "flows.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as up:
        try:
            assert up.stdout.readline().startswith(b"ready")
            with Client() as client:
                load_and_report(client)
        finally:
            up.terminate()
    first, *_, last = capsys.readouterr().out.splitlines()
    assert (first, last.split()[1]) == ("success US", "success")
