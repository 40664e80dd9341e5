"""From bundles and fields to specs, warnings and errors."""

import json
from datetime import timedelta

import pytest

from headrace_events.config.loading import load_settings
from headrace_model.errors import UsageError
from headrace_model.graph import Graph
from headrace_model.triggers import Continuous, Cron, Every, NewFiles
from tests.sdk.databricks.tasks import condition, echo, script, typed

BUNDLE = """
bundle: {name: shop}
include: [resources/*.yml]
variables:
  size: {default: small}
  mail: {type: complex, default: [dev@example.com]}
  node_type: {description: only a cluster needs it}
targets:
  dev: {default: true, mode: development}
  prod:
    variables: {size: large, mail: [ops@example.com]}
    resources:
      jobs:
        job:
          tasks:
            - {task_key: first, max_retries: 3}
            - {task_key: second, spark_python_task: {python_file: ok.py}}
"""
SCHEDULE = {"quartz_cron_expression": "0 0 6 * * ?", "timezone_id": "Europe/Paris"}


@pytest.fixture
def bundle(folder):
    folder.write("databricks.yml", BUNDLE)
    job = {
        "description": "${bundle.name} ${bundle.target} ${var.size} ${HOME}",
        "schedule": SCHEDULE,
        "email_notifications": {"on_start": "${var.mail}"},
        "tasks": [script("first", file="../ok.py", new_cluster={"node": "${var.node_type}"})],
    }
    folder.write("resources/job.yml", {"resources": {"jobs": {"job": job}}})
    return folder


def test_a_target_merges_over_the_bundle(bundle):
    dev, prod = bundle.workflow(), bundle.workflow(target="prod")
    assert (dev.description, prod.description) == (
        "shop dev small ${HOME}",
        "shop prod large ${HOME}",
    )
    assert (dev.trigger.sources, dev.max_concurrent_runs) == ((), 4)
    assert prod.trigger.sources == (Cron("0 0 6 * * ?", "Europe/Paris"),)
    assert [(n.id, n.policy.retries.count) for n in prod.root.nodes] == [
        ("first", 3),
        ("second", 0),
    ]
    assert prod.notify == {"start": ("smtp?to=ops@example.com",)}
    assert bundle.workflow("resources/job.yml", target="prod") == prod
    assert bundle.workflow("databricks.yml", target="prod") == prod


def test_a_bundle_under_another_name_has_its_targets(folder):
    targets = {name: {"resources": {"jobs": {name: {"tasks": [script("t")]}}}} for name in "ab"}
    folder.write("shop.yml", {"bundle": {"name": "shop"}, "targets": targets})
    assert folder.workflow("shop.yml", target="b").name == "b"
    assert "Say which target" in folder.errors()[0]


def test_a_variables_name_can_hold_another_and_targets_have_one_name(folder):
    job = {"description": "${var.size_${bundle.target}}", "tasks": [script("t")]}
    bundle = {"variables": {"size_a": {"default": "small"}}, "resources": {"jobs": {"job": job}}}
    folder.write("databricks.yml", bundle | {"targets": {"a": None}})
    assert folder.workflow().description == "small"
    job["description"], bundle["variables"] = (
        f"{'${var.' * 2000}a{'}' * 2000}",
        {"a": {"default": "a"}},
    )
    folder.write("databricks.yml", bundle)
    assert "nested more than 64 deep" in folder.errors()[0]
    folder.write("databricks.yml", bundle | {"environments": {"a": {"mode": "development"}}})
    assert "former name of `targets`" in folder.errors()[0]


def test_a_bundle_loads_no_export_that_lies_in_it(bundle):
    bundle.write("old/job.json", json.dumps({"name": "old", "tasks": [script("t")]}))
    assert bundle.workflow().name == "job"
    assert any(each.endswith("include them: old/job.json.") for each in bundle.load().warnings)


def test_a_target_must_exist(bundle):
    assert bundle.errors(target="prd") == [
        "databricks.yml:7: There is no target 'prd'. Did you mean 'prod'?"
    ]
    bundle.write("headrace.toml", "[targets.dev]")
    with pytest.raises(UsageError, match=r"has no \[targets.prod\]"):
        load_settings(bundle.path, target="prod")


def test_each_source_of_a_variable_beats_the_one_before(bundle, monkeypatch):
    def size(variables=None):
        return bundle.workflow("", variables, target="prod").description.split()[2]

    bundle.write(".databricks/bundle/prod/variable-overrides.json", '{"size": "file"}')
    assert size() == "file"
    bundle.write("headrace.toml", '[databricks.variables]\nsize = "settings"')
    assert size() == "settings"
    monkeypatch.setenv("BUNDLE_VAR_size", "environment")
    assert (size(), size({"size": "flag"})) == ("environment", "flag")
    assert "--var szie: no such variable" in bundle.errors("", {"szie": "flag"})[0]


def test_what_is_unused_is_said_once(bundle):
    job = {"job_clusters": [{}], "tasks": [script(key, job_cluster_key="a") for key in "abc"]}
    bundle.write("resources/more.yml", {"resources": {"jobs": {"more": job}, "volumes": {"v": {}}}})
    bundle.write("resources/ok.py", "")
    bundle.job(script("t"), key="stray")
    warnings = bundle.load().warnings
    (of_clusters,) = [each for each in warnings if "luster" in each]
    assert set(of_clusters.rpartition(": ")[2][:-1].split(", ")) == {
        "new_cluster",
        "job_clusters",
        "job_cluster_key",
    }
    assert (
        sum(each.endswith(("unused: volumes.", "include them: stray.yml.")) for each in warnings)
        == 2
    )


def test_the_jobs_api_names_a_workflow_and_its_ids_find_each_other(folder):
    parent = {"name": "[dev] Nightly", "tasks": [typed("t", "run_job_task", job_id=2)]}
    jobs = [
        {"job_id": 1, "settings": parent},
        {
            "job_id": 2,
            "settings": {"name": "Cafe\N{COMBINING ACUTE ACCENT}", "tasks": [script("t")]},
        },
    ]
    folder.write("jobs.json", json.dumps({"jobs": jobs}))
    loaded = folder.load()
    assert loaded.errors == []
    assert [each.name for each in loaded.workflows] == ["_dev_ Nightly", "Café"]
    assert loaded.workflows[0].root.nodes[0].body.workflow == "Café"


MISTAKES = [
    (script("t", file="gone.py"), "The file 'gone.py' is not there"),
    (script("t", file="/Repos/a/b.py"), '[databricks.paths] "/Repos/a" ='),
    (script("t", args=["${var.nope}"]), "The variable 'nope' has no value"),
    (script("t", args=["${workspace.current_user.userName}"]), "[databricks.workspace] user ="),
    (script("t", args=["{{job.runid}}"]), "Did you mean 'job.run_id'"),
    (script("t", args=["{{job.parameters.x}}"]), "no parameter 'x'"),
    (script("t", args=["{{tasks.first.values.x}}"]), "needs 'first' to be upstream"),
    (script("t", args=["{{input}}"]), "only in the task of a for_each_task"),
    (script("t", args=["{{(job.start_time - 1.day).iso_date}}"]), "cannot be filled in"),
    (script("t", args=["{{secrets/a/b}}"]), "dbutils.secrets.get"),
    (script("t", max_retries=1.5), "must be a whole number"),
    (script("t", run_if="ALL_SUCESS"), "Did you mean 'ALL_SUCCESS'"),
    (script("t", "frist"), "Did you mean 'first'"),
    (script("t", "first:true"), "is not a condition_task"),
    (script("t", "t"), "form a cycle"),
    (script("t", libraries=[{"maven": {"coordinates": "a:b:1"}}]), "maven cannot be honoured"),
    (script("t", libraries=[{"whl": "dist/*.whl"}]), "Build it first"),
    ({"task_key": "t"}, "needs exactly one type"),
    (condition("t", "many", "LESS_THAN", "1"), "'many' is not one"),
    (
        typed("t", "pipeline_task", pipeline_id="${resources.pipelines.p.id}"),
        "managed pipeline 'p'",
    ),
    (typed("t", "run_job_task", job_id=123.0), '[databricks.jobs] "123" ='),
    (typed("t", "alert_task", alert_id="1"), "alert_task needs a workspace"),
    (typed("t", "sql_task", warehouse_id="w", file={"path": "ok.py"}), "The warehouse 'w'"),
    (typed("t", "python_wheel_task", package_name="no_such", entry_point="a"), "is not there"),
    (typed("t", "notebook_task", notebook_path="a", source="GIT"), "has no git_source"),
    (typed("t", "for_each_task", inputs="a, b", task=script("u")), "must be a JSON list"),
]


@pytest.mark.parametrize(("task", "message"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_has_its_place_and_cause_and_leaves_the_graph(folder, task, message):
    folder.job(script("first"), task)
    loaded = folder.load()
    (error,) = loaded.errors
    file, line, _ = error.split(":", 2)
    assert (file, int(line) >= 10) == ("job.yml", True)
    assert message in error
    assert list(Graph(loaded.workflows[0]).outline()) == ["first", "t"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"schedule": SCHEDULE | {"quartz_cron_expression": "* * * * *"}}, "is not a Quartz"),
        ({"schedule": SCHEDULE | {"timezone_id": "Mars/Olympus"}}, "Mars/Olympus"),
        ({"trigger": {"file_arrival": {"url": "/Volumes/a/b/c/"}}}, "[databricks.paths]"),
        ({"trigger": {"table_update": {"table_names": ["a.b.c.d"]}}}, "not the name of a table"),
        ({"trigger": {"model": {"condition": "MODEL_CREATED"}}}, "needs a workspace"),
        ({"git_source": {"git_url": "https://t0ken@example.com/r", "git_tag": "1"}}, "A login"),
        ({"git_source": {"git_url": "repo"}}, "exactly one of git_branch"),
    ],
)
def test_a_job_that_could_not_start_as_written(folder, fields, message):
    folder.job(condition("t", "a", "EQUAL_TO", "b"), **fields)
    (error,) = folder.errors()
    assert message in error


def test_triggers(folder):
    folder.write(
        "headrace.toml",
        """
        [databricks.paths]
        "/Volumes/main" = "volumes"
        [databricks.tables]
        "main.a" = "lake/a"
        "main.b" = { secret = "db", query = "select max(id) from b" }
        """,
    )

    def on(**fields):
        folder.job(script("t"), **fields)
        return folder.workflow().trigger.on

    pauses = {"wait_after_last_change_seconds": 60, "min_time_between_triggers_seconds": 120}
    minute = timedelta(minutes=1)
    assert on(trigger={"periodic": {"interval": 2, "unit": "HOURS"}}).leaf == Every(120 * minute)
    assert (
        on(continuous={"pause_status": "UNPAUSED"}).leaf == on(continuous={}).leaf == Continuous()
    )
    assert on(schedule=SCHEDULE | {"pause_status": "PAUSED"}) is None
    files = on(trigger={"file_arrival": {"url": "dbfs:/Volumes/main/in/", **pauses}}).leaf
    place = str(folder.path / "volumes/in")
    assert files == NewFiles(place, "**/*", minute, max_files=100_000, min_interval=2 * minute)
    update = {"table_names": ["main.a", "MAIN.B"], **pauses}
    both = on(trigger={"table_update": update})
    assert both.describe(str) == f"table {folder.path}/lake/a & table db (select max(id) from b)"
    assert {(each.quiet, each.min_interval) for each in both.leaves()} == {(minute, 2 * minute)}
    assert on(trigger={"table_update": update | {"condition": "ANY_UPDATED"}}).op == "any"
    completion = {"jobs": [{"job_id": "${resources.jobs.other.id}"}], "if_status": "FAILED"}
    either = on(triggers=[{"schedule": SCHEDULE}, {"job_completion": completion}])
    assert either.describe(str) == "cron 0 0 6 * * ? Europe/Paris | failed run of other"


def test_limits_health_and_notifications(folder):
    folder.write("headrace.toml", '[databricks]\nemail = "mail"\ndestinations = {d1 = "oncall"}')
    health = {"rules": [{"metric": "RUN_DURATION_SECONDS", "op": "GREATER_THAN", "value": 60}]}
    told = {
        "email_notifications": {"on_failure": ["a+b@example.com"]},
        "webhook_notifications": {"on_duration_warning_threshold_exceeded": [{"id": "d1"}]},
    }
    quiet = {"notification_settings": {"no_alert_for_skipped_runs": True}}
    task = echo("t", [], timeout_seconds=5, health=health, **told)
    folder.job(task, timeout_seconds=9, queue={"enabled": False}, health=health, **told, **quiet)
    workflow = folder.workflow()
    node, mail = workflow.root.nodes[0], ("mail?to=a%2Bb@example.com",)
    assert workflow.notify == {"failure": mail, "cancelled": mail, "warn_after": ("oncall",)}
    assert node.notify == {"failure": mail, "retry": mail, "warn_after": ("oncall",)}
    assert (workflow.overlap, workflow.timeout.seconds, workflow.warn_after.seconds) == (
        "skip",
        9,
        60,
    )
    assert (node.policy.timeout.seconds, node.policy.warn_after.seconds) == (5, 60)
    assert not node.policy.retries.on_timeout
