"""The same DAG files on Airflow and on Headrace.

AIRFLOW_DAGS names the folder of the DAG files `chain`, `fan` and `react`, whose tasks write their
stamps to the file PEERS_STAMPS, and AIRFLOW_DAGS_PATH the folder that they import from.
AIRFLOW_RIVAL is a command that prints Airflow's results as a JSON line, and runs between our
repeats. Or PEERS names a file that has such lines. Run it with the Python of .tools/airflow.
"""

import json
import os
import subprocess
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.race import SLOTS, Track
from benchmarks.speed import HOP, describe, figures_of, idle_figures
from benchmarks.stage import stage

OURS, THEIRS = "Headrace, embedded", "Airflow, tuned"
TUNED = "idle sleep 0.01 s"
TIMES_FASTER = 10


class DagTrack(Track):
    def submit(self, workload):
        if workload == "react":
            self.site.client.emit("signal")
        else:
            self.site.client.start(workload)


def measure():
    variables = dict(os.environ)  # before finding Airflow sets those that keep it a library
    if not (os.environ.get("AIRFLOW_DAGS") and find_spec("airflow")):
        yield "not measured: it needs AIRFLOW_DAGS, and the Python of .tools/airflow", False
        return
    results = defaultdict(list)
    _enter_airflow(results, Path(os.environ.get("PEERS") or os.devnull).read_text())
    for _ in range(int(os.environ.get("REPEATS") or 3)):
        if rival := os.environ.get("AIRFLOW_RIVAL"):
            lines = subprocess.check_output(rival, shell=True, text=True, env=variables)
            _enter_airflow(results, lines)
        results[OURS].append(_race())
    for name, repeats in results.items():
        yield f"{name} ({len(repeats)}x): {describe(repeats)}", True
    first = median(each["first_ms"] for each in results[OURS])
    yield f"a runner's first task, which waits for Airflow to be imported: {first:.0f} ms", True
    if THEIRS not in results:
        yield "no result of tuned Airflow to compare with: set AIRFLOW_RIVAL or PEERS", False
        return
    ratio = median(it[HOP] for it in results[THEIRS]) / median(it[HOP] for it in results[OURS])
    yield (
        f"a hop is {ratio:.1f}x as fast as tuned Airflow's ({TIMES_FASTER}x)",
        ratio >= TIMES_FASTER,
    )


def _enter_airflow(results, lines):
    for result in map(json.loads, filter(str.strip, lines.splitlines())):
        if result["peer"] == "airflow" and TUNED in result["notes"]:
            results[THEIRS].append(result)


def _race():
    with stage() as site:
        site.project = Path(os.environ["AIRFLOW_DAGS"]).absolute()
        site.env |= {
            "PEERS_STAMPS": str(site.folder / "marks"),
            "PYTHONPATH": os.path.abspath(os.environ.get("AIRFLOW_DAGS_PATH") or site.project),
            "PYTHONDONTWRITEBYTECODE": "1",  # those folders are not ours
            "HEADRACE_CACHE_DIR": str(site.folder / ".cache"),
        }
        track = DagTrack(site, site.up(None, "--slots", SLOTS))
        return {"first_ms": track.react_ms()} | idle_figures(track) | figures_of(track)
