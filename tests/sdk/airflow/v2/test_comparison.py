"""The DAGs in dags/ end here as on Airflow 2.11, whose answers are recorded in answers.json."""

import json
import os
import subprocess
from copy import deepcopy
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from headrace import testing
from headrace.airflow.v2 import spellings
from tests.support.paths import CHECKOUT

HERE = Path(__file__).parent
ANSWERS = json.loads((HERE / "answers.json").read_text())
BY_HAND = [name for name in ANSWERS if name.startswith("by_hand")]
DATABASE = "sqlite:///:memory:"


@pytest.fixture(scope="module")
def dags():
    return testing.load_dags(HERE / "dags")


def outcome(run):
    return {
        "due": run.requested_at.isoformat(),
        "state": run.state.value,
        "tasks": instances(run.tasks),
    }


def instances(tasks):
    found = {}
    for name, task in tasks.items():
        result = None if name == "query" else task.result  # a row's type is the driver's
        found |= instances(task.items) if task.items else {name: [task.state.value, result]}
    return found


def test_every_dag_is_compared(dags):
    assert sorted(dags) == sorted(ANSWERS)


def without_its_fault(runs):
    """At a time that the clocks skip, Airflow gives a run as its own predecessor."""
    for before, run in pairwise(runs):
        _, dates = run["tasks"].get("dates", (None, None))
        if dates and dates["prev_execution_date"] == dates["execution_date"]:
            _, earlier = before["tasks"]["dates"]
            dates["prev_execution_date"] = earlier["execution_date"]
            dates["prev_ds"], dates["prev_ds_nodash"] = (
                earlier["ds"],
                earlier["ds"].replace("-", ""),
            )
    return runs


@pytest.mark.parametrize("name", [name for name in ANSWERS if name not in BY_HAND])
def test_scheduled_runs_have_airflow_2_s_dates_states_and_results(dags, name):
    expected = without_its_fault(deepcopy(ANSWERS[name]))
    first, last = (datetime.fromisoformat(expected[at]["due"]) for at in (0, -1))
    margin = timedelta(days=8)

    fed = testing.feed(
        dags[name], [], at=first - margin, until=last - first + 2 * margin, secrets={"db": DATABASE}
    )

    assert list(map(outcome, fed.runs)) == expected


@pytest.mark.parametrize("name", BY_HAND)
def test_so_has_a_run_that_is_started_by_hand(dags, name):
    (expected,) = ANSWERS[name]
    ours = outcome(testing.run(dags[name], at=expected["due"]))
    assert ours["tasks"] == expected["tasks"]


@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("question", "record"),
    [
        ("runs", HERE / "answers.json"),
        ("forwarded", Path(spellings.__file__).with_name("forwarded.json")),
    ],
)
def test_the_records_are_what_airflow_2_gives(question, record, tmp_path):
    """If one is out of date, copy over it the file that the failure names."""
    python, answer = CHECKOUT / ".tools/airflow-2/bin/python", tmp_path / record.name
    environment = {
        "PATH": os.environ["PATH"],
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONN_DB": DATABASE,
    }

    command = [python, "-B", "-P", HERE / "ask_airflow_2.py", question, answer]
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

    assert json.loads(answer.read_text()) == json.loads(record.read_text()), answer
