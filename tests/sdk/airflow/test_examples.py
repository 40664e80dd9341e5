"""The example DAGs that Airflow ships, run from its packages on both systems and compared."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib.machinery import PathFinder
from itertools import count
from pathlib import Path

import pytest

from headrace_model.errors import UsageError
from tests.sdk.airflow.dags import instances
from tests.support.paths import CHECKOUT

AIRFLOW = Path(PathFinder.find_spec("airflow").origin).parent
FOLDERS = ("example_dags", "providers/standard/example_dags", "providers/common/sql/example_dags")
EXAMPLES = {
    file.name.removesuffix(".py"): file
    for folder in FOLDERS
    for file in sorted((AIRFLOW / folder).glob("[!_]*.py"))
}
# They are never imported. Those that build a virtual environment call a package index.
NEED_MORE_THAN_THIS_MACHINE = {
    *("example_dag_decorator", "example_retry_policy", "tutorial_objectstorage"),
    *("example_kubernetes_executor", "example_local_kubernetes_executor", "example_analytics"),
    *("example_branch_operator", "example_branch_operator_decorator", "example_python_decorator"),
    *("example_python_operator", "tutorial_taskflow_api_virtualenv"),
    "example_asset_sensor",  # it needs Airflow 3.4
    "example_hitl_operator",  # it needs a person, and is run in test_approvals.py
}
REFUSED = {
    "example_asset_partition": "different keys",
    "example_asset_with_watchers": "Nothing runs the watchers",
    "example_hitl_request_input": "needs Airflow 3.4",
}
COMPARED = [name for name in EXAMPLES if name not in {*NEED_MORE_THAN_THIS_MACHINE, *REFUSED}]
# Their outcomes change at midnight and at 15:00 UTC, whatever the logical date.
READ_THE_CLOCK = [
    *("example_branch_datetime_operator", "example_branch_day_of_week_operator"),
    "example_sensors",
]
STEADY = [name for name in COMPARED if name not in READ_THE_CLOCK]
AT = "2026-01-07T06:00:00+00:00"  # a Wednesday: at weekends one example sleeps for an hour
CONFS = {"example_params_ui_tutorial": {"required_field": "a required value"}}
# dag.test() runs one task at a time, starts no other run and times no trigger out, so it would
# hang on these. It marks them instead. Here they run, and need only not fail.
MARKED = (
    *("trigger_child_task", "remove_file"),
    *("timeout_after_second_date_in_the_future", "timeout_after_second_date_in_the_future_async"),
)
# Deferred, it ignores its timeout and waits for an hour, unless that would be past midnight.
AN_HOUR = MARKED[-1]
# It gives another example's URI a second name, so in one database Airflow would disable it.
APART = {"example_outlet_event_extra"}
WEIGHT_PLUGIN = "airflow.example_dags.plugins.decreasing_priority_weight_strategy"
WORKDAY_PLUGIN = "airflow.example_dags.plugins.workday"
ENVIRONMENT = {"AIRFLOW_CONN_FS_DEFAULT": "fs://"}


def link(site, names):
    for name in names:
        (site.project / f"{name}.py").symlink_to(EXAMPLES[name])
    for file in AIRFLOW.glob("**/example_dags/sql/*.sql"):
        if not (own := site.project / "sql" / file.name).exists():
            own.parent.mkdir(exist_ok=True)
            own.symlink_to(file)


def ask_airflow(home, names):
    (home / "plugins").mkdir(parents=True)
    (home / "plugins" / "weights.py").write_text(f"from {WEIGHT_PLUGIN} import *")
    (home / "plugins" / "workdays.py").write_text(f"from {WORKDAY_PLUGIN} import *")
    script, answers = Path(__file__).with_name("ask_airflow.py"), home / "answers.json"
    arguments = [answers, AT, "|".join(MARKED), json.dumps(CONFS), *map(EXAMPLES.get, names)]
    environment = os.environ | ENVIRONMENT | {"AIRFLOW_HOME": str(home)}
    environment.pop("_AIRFLOW__AS_LIBRARY", None)
    subprocess.run([sys.executable, "-P", script, *arguments], env=environment, check=True)
    return json.loads(answers.read_text())


def airflow_s_answers(folder):
    """KEPT_ANSWERS names a file that keeps them for the next time."""
    kept = Path(os.environ.get("KEPT_ANSWERS") or folder / "answers.json")
    answers = json.loads(kept.read_text()) if kept.exists() else {}
    missing = [name for name in STEADY if f"{name}.py" not in answers]
    for is_apart in (True, False):
        if names := [name for name in missing if (name in APART) == is_apart]:
            answers |= ask_airflow(folder / f"airflow-{is_apart}", names)
            kept.write_text(json.dumps(answers))
    return answers


def test_the_docs_name_the_exceptions_and_they_are_under_a_tenth():
    page = (CHECKOUT / "docs/reference/airflow/airflow.md").read_text()
    assert {*NEED_MORE_THAN_THIS_MACHINE, *REFUSED} <= {*re.findall(r"`(\w+)`", page)} & {*EXAMPLES}
    assert len(COMPARED) >= 0.9 * (len(COMPARED) + len(REFUSED))


@pytest.mark.long
def test_the_exceptions_are_refused_with_their_reasons(site):
    link(site, REFUSED)

    errors = site.json("validate", site.project, status=2)["errors"]

    for name, reason in REFUSED.items():
        assert any(re.match(rf"{name}.py:\d+: .*{reason}", error) for error in errors), errors


@pytest.mark.long
@pytest.mark.timeout(2400)
def test_the_others_end_as_in_airflow(site):
    expected = by_dag(airflow_s_answers(site.folder), STEADY)
    link(site, STEADY)
    site.up(None, "--slots", 16, env=ENVIRONMENT)

    assert our_answers(site, expected) == expected


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_so_do_those_that_read_the_clock(site):
    link(site, READ_THE_CLOCK)
    site.up(None, "--slots", 16, env=ENVIRONMENT)

    for number in count():  # until both have had the same clock to read
        began = part_of_day()
        answers = ask_airflow(site.folder / f"airflow-{number}", READ_THE_CLOCK)
        ours = our_answers(site, expected := by_dag(answers, READ_THE_CLOCK))
        if part_of_day() == began:
            break

    assert ours == expected


def part_of_day():
    now = datetime.now(UTC)
    return now.date(), now.hour >= 15


def by_dag(answers, names):
    return {dag: answer for name in names for dag, answer in answers[f"{name}.py"].items()}


def our_answers(site, dags):
    for dag in dags:
        site.client.pause(dag)
    started = {dag: site.client.start(dag, at=AT, params=CONFS.get(dag)) for dag in dags}
    if sensors := started.get("example_sensors"):
        site.reaches("waiting", AN_HOUR, sensors)
        with suppress(UsageError):  # after 23:00 it has ended by itself
            site.client.mark(sensors, AN_HOUR, "success")
    ours = {}
    for dag, run_id in started.items():
        run = site.client.wait(run_id)
        tasks = {name: state for name, state in instances(run.tasks).items() if ":" not in name}
        for name in tasks.keys() & MARKED:
            tasks[name] = tasks[name].replace("skipped", "success")
        ours[dag] = {"state": run.state.value, "tasks": tasks}
    return ours
