"""Records what Airflow 2 does. It runs in .tools/airflow-2, and uses nothing of Headrace.

    python ask_airflow_2.py runs FILE         every run of the DAGs in dags/
    python ask_airflow_2.py forwarded FILE    the old module paths that it forwards

AIRFLOW_HOME must be a new folder, which gets an SQLite database.
"""

import json
import os
import sys
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import pendulum
from airflow.models import DagBag
from airflow.utils.db import initdb
from airflow.utils.types import DagRunType

FORWARDING = (
    *("operators", "sensors", "hooks"),
    *("contrib.operators", "contrib.sensors", "contrib.hooks", "contrib.secrets", "contrib.utils"),
)
BY_HAND = pendulum.datetime(2025, 1, 20, 10, 30)


def forwarded():
    """Rows of an old module, a new one, and the names, as `spellings` has them."""
    rows = defaultdict(list)
    for package in FORWARDING:
        table = vars(import_module(f"airflow.{package}"))["__deprecated_classes"]
        for module, names in table.items():
            for old, target in names.items():
                where, _, new = target.rpartition(".")
                rows[f"airflow.{package}.{module}", where].append(
                    old if old == new else f"{old}={new}"
                )
    lines = (json.dumps([*modules, " ".join(names)]) for modules, names in sorted(rows.items()))
    return "[\n" + ",\n".join(lines) + "\n]\n"


def runs():
    """As its scheduler would: each DAG's timetable makes the runs, and each run picks its tasks."""
    initdb()
    bag = DagBag(Path(__file__).with_name("dags"), include_examples=False)
    assert not bag.import_errors, bag.import_errors
    bag.sync_to_db()
    answers = {name: list(runs_of(dag)) for name, dag in sorted(bag.dags.items())}
    lines = (
        f'"{name}": [\n' + ",\n".join(map(json.dumps, its)) + "\n]" for name, its in answers.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def runs_of(dag):
    if dag.dag_id.startswith("by_hand"):
        interval = dag.timetable.infer_manual_data_interval(run_after=BY_HAND)
        yield {"due": BY_HAND.isoformat(), **run(dag, DagRunType.MANUAL, BY_HAND, interval)}
        return
    interval = None
    while info := dag.next_dagrun_info(interval):
        ended = run(dag, DagRunType.SCHEDULED, info.logical_date, interval := info.data_interval)
        yield {"due": info.run_after.isoformat(), **ended}


def run(dag, kind, logical_date, interval):
    made = dag.create_dagrun(
        state="running",
        run_type=kind,
        execution_date=logical_date,
        data_interval=interval,
        external_trigger=kind is DagRunType.MANUAL,
    )
    while made.state == "running":
        ready, _ = made.update_state()
        made.schedule_tis(ready)
        for instance in made.get_task_instances(state=["scheduled"]):
            instance.refresh_from_task(dag.get_task(instance.task_id))
            with suppress(Exception, SystemExit):
                instance._run_raw_task()
    tasks = {}
    for each in made.get_task_instances():
        name = each.task_id + (f"[{each.map_index}]" if each.map_index >= 0 else "")
        result = each.xcom_pull(each.task_id, map_indexes=each.map_index)
        tasks[name] = [each.state, None if each.task_id == "query" else result]
    return {"state": made.state, "tasks": dict(sorted(tasks.items()))}


if __name__ == "__main__":
    question, file = sys.argv[1:]
    Path(file).write_text({"runs": runs, "forwarded": forwarded}[question]())
    os._exit(0)
