"""Prints the states that Airflow's own `dag.test()` gives. It uses nothing of Headrace.

    python ask_airflow.py ANSWERS.json LOGICAL_DATE MARKED_PATTERN CONFS_JSON FILE...

AIRFLOW_HOME must be a new folder, which gets an SQLite database.
"""

import json
import os
import sys
from datetime import datetime
from pathlib import Path

from airflow.dag_processing.dagbag import DagBag
from airflow.utils.db import initdb


def main(answers, logical_date, marked, confs, *files):
    initdb()
    folder = Path(os.environ["AIRFLOW_HOME"], "dags")
    folder.mkdir()
    found = {}
    for file in map(Path, files):
        # Each test parses the whole folder again, so it holds only the file at hand.
        (link := folder / file.name).symlink_to(file)
        bag = DagBag(file, safe_mode=False)
        assert not bag.import_errors, bag.import_errors
        for dag in sorted(bag.dags.values(), key=lambda dag: "parent" not in dag.dag_id):
            run = dag.test(
                logical_date=datetime.fromisoformat(logical_date),
                mark_success_pattern=marked,
                run_conf=json.loads(confs).get(dag.dag_id),
            )
            tasks = {
                it.task_id + (f"[{it.map_index}]" if it.map_index >= 0 else ""): it.state
                for it in run.get_task_instances()
            }
            found.setdefault(file.name, {})[dag.dag_id] = {"state": run.state, "tasks": tasks}
            Path(answers).write_text(json.dumps(found))
        link.unlink()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
