"""Starts Headrace in a temporary folder, drops some orders, and follows them to the report."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from headrace import Client

WORKFLOWS = Path(__file__).resolve().with_name("workflows.py")
GIVE_UP_SECONDS = 120


def follow(client: Client) -> None:
    statuses = client.watch()
    client.start("make_orders")
    for status in statuses:
        print(f"{status.time:%H:%M:%S.%f}  {status.workflow:<12} {status.state}")
        if status.state == "failed":
            sys.exit(status.reason)
        if status.state == "success":
            run = client.show(status.run_id)
            for name, task in run.tasks.items():
                print(f"{'':19}{name:<16} {task.state:<8} {task.result or ''!s:.70}".rstrip())
            if run.workflow == "report" and len(run.tasks["revenue_by_shop"].result) == 3:
                return


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("No report came."))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inbox").mkdir()
        bus = Path(folder, ".headrace")
        command = [sys.executable, "-m", "headrace_cli", "up", WORKFLOWS, "--bus", bus]
        with subprocess.Popen(
            [*command, "--log-level", "error"], cwd=folder, stdout=subprocess.PIPE, text=True
        ) as up:
            try:
                if not up.stdout.readline().startswith("ready"):
                    sys.exit("`headrace up` did not start.")
                signal.alarm(GIVE_UP_SECONDS)
                with Client(bus) as client:
                    follow(client)
            finally:
                up.terminate()
        print(f"\nreport.txt\n{Path(folder, 'report.txt').read_text()}")


if __name__ == "__main__":
    main()
