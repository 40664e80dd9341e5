"""Job files as people save them, and as no one should."""

import json

import msgspec
import pytest

from headrace.bundles.archive import pack
from headrace.bundles.selection import select_files
from headrace.loaders.project import load_project
from headrace_events.config.loading import load_settings
from headrace_model.errors import UsageError
from headrace_model.graph import Graph
from tests.sdk.databricks.tasks import script
from tests.support.paths import CASES

RECORDED = CASES / "databricks"
CLEAN = """\
resources:
  jobs:
    job:
      max_concurrent_runs: 2
      parameters:
        - {name: code, default: "007"}
      tasks:
        - task_key: test
          condition_task: {left: "1.10", op: EQUAL_TO, right: "true"}
        - task_key: then
          depends_on: [{task_key: test, outcome: "true"}]
          max_retries: 1
          spark_python_task: {python_file: ok.py}
"""
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom": "\ufeff" + CLEAN,
    "unquoted": CLEAN.replace('"', ""),
    "capitals": CLEAN.replace('"true"', "True"),
    "floats": CLEAN.replace(": 2", ": 2.0").replace(": 1\n", ': "1"\n'),
    "nulls": CLEAN.replace("ok.py}", "ok.py, source: null}\n          run_if:\n      schedule: ~"),
    "anchors": CLEAN.replace("max_retries: 1", "<<: *usual")
    .replace("max_concurrent_runs: 2", "<<: {max_concurrent_runs: 2, tags: {}}")
    .replace("resources:", "definitions: &usual {max_retries: 1}\nresources:"),
    "document marks": f"---\n{CLEAN}---\n",
}


def without_places(workflow):
    def strip(value):
        if isinstance(value, dict):
            return {key: strip(each) for key, each in value.items() if key != "where"}
        return [strip(each) for each in value] if isinstance(value, list | tuple) else value

    return strip(msgspec.to_builtins(workflow))


def test_each_recorded_file_gives_its_graph_and_every_field_is_known(folder):
    if not RECORDED.is_dir():
        pytest.skip("the recorded job files are not in ../shared/cases")
    expected = json.loads((RECORDED / "expected.json").read_text())
    assert len(expected) >= 30
    for name, graphs in expected.items():
        loaded = folder.load(RECORDED.resolve() / name)
        assert {each.name: Graph(each).outline() for each in loaded.workflows} == graphs, name
        for error in loaded.errors:
            assert error.startswith(f"{name}:")
        assert not any("is unknown" in warning for warning in loaded.warnings), name


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_same_workflow(folder, form):
    folder.write("job.yml", CLEAN)
    clean = folder.workflow()
    assert (clean.params[0].default, clean.max_concurrent_runs) == ("007", 2)
    folder.write("job.yml", SAVED[form].encode())
    assert without_places(folder.workflow()) == without_places(clean)


def test_json_may_have_tabs_a_mark_and_escapes(folder):
    job = {
        "name": "a",
        "description": "\N{GRINNING FACE}/",
        "tasks": [script("t", max_retries=1.0)],
    }
    text = json.dumps(job, indent="\t").replace("/", "\\/").replace("\n", "\r\n")
    folder.write("job.json", text.encode("utf-8-sig"))
    workflow = folder.workflow()
    assert workflow.description == job["description"]
    assert workflow.root.nodes[0].where == "job.json:5"


def laughs(form):
    return "".join(f"a{n}: &a{n} {form.replace('X', f'*a{n - 1}')}\n" for n in range(1, 99))


REFUSED = {
    "tabs": (CLEAN.replace("      max_c", "\tmax_c"), "job.yml:4: It is not YAML"),
    "braces": (CLEAN.replace('"007"', "{{job.id}}"), "job.yml:6: A key must be text. Put a"),
    "twice": (CLEAN + "          max_retries: 2\n", "job.yml:14: 'max_retries' is given twice"),
    "two documents": (f"{CLEAN}---\n{CLEAN}", "job.yml:15: A second YAML document"),
    "utf-16": (CLEAN.encode("utf-16"), "job.yml: It is not UTF-8 text"),
    "latin-1": (f"{CLEAN}# é".encode("latin-1"), "job.yml: It is not UTF-8 text"),
    "a tag": (CLEAN.replace("ok.py", "!!python/name:os.system x").replace("!!", "!"), "The tag"),
    "oversized": (CLEAN + "#" * 5_000_000, "past the limit of 4 MiB"),
    "laughs": (f"{CLEAN}a0: &a0 x\n{laughs('[X, X, X, X]')}", "over 250,000 values"),
    "merged laughs": (f"{CLEAN}a0: &a0 {{k: v}}\n{laughs('{<<: [X, X, X]}')}", "over 250,000"),
    "deep by aliases": (f"{CLEAN}a0: &a0 x\n{laughs('[X]')}", "nested more than 64 deep"),
    "deep": (f"{CLEAN}a: {'[' * 1_000_000}", "nest"),
    "itself": (f"{CLEAN}a: &a [*a]", "job.yml:14: *a needs an anchor &a that ends before it"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_what_cannot_be_read_is_refused_by_its_cause(folder, form):
    content, message = REFUSED[form]
    folder.write("job.yml", content)
    (error,) = folder.errors()
    assert message in error


@pytest.mark.parametrize(
    ("last", "message"),
    [("x" * 100, "expands past the limit"), ("${var.v0}", "refer to each other without end")],
)
def test_variables_cannot_expand_without_end(folder, last, message):
    variables = {f"v{n}": {"default": f"${{var.v{n + 1}}}" * 9} for n in range(30)}
    job = {"description": "${var.v0}", "tasks": [script("t")]}
    variables["v30"] = {"default": last}
    folder.write("job.yml", {"variables": variables, "resources": {"jobs": {"job": job}}})
    (error,) = folder.errors()
    assert message in error


def test_a_value_of_any_wrong_shape_is_reported_and_never_a_crash(folder):
    job = {
        "schedule": {"quartz_cron_expression": "0 0 6 * * ?", "timezone_id": "UTC"},
        "trigger": {"periodic": {"interval": 1, "unit": "DAYS"}},
        "git_source": {"git_url": "repo", "git_branch": "main"},
        "parameters": [{"name": "a", "default": "b"}],
        "email_notifications": {"on_failure": ["a@example.com"]},
        "tasks": [
            {"task_key": "a", "for_each_task": {"inputs": "[1]", "task": script("b", args=["c"])}},
            script("d", "a", max_retries=1),
        ],
    }

    def spoilt(value):
        """Copies with one part replaced by something of another shape."""
        yield from ([[["x"]]] if not isinstance(value, list) else ["x"])
        yield {"x": {"y": "z"}} if not isinstance(value, dict) else "x"
        for key in value if isinstance(value, dict) else ():
            yield from ({**value, key: each} for each in spoilt(value[key]))
        for n in range(len(value)) if isinstance(value, list) else ():
            yield from ([*value[:n], each, *value[n + 1 :]] for each in spoilt(value[n]))

    folder.write("job.yml", {"resources": {"jobs": {"job": job}}})
    assert folder.errors() == []
    for each in spoilt(job):
        folder.write("job.json", json.dumps({"resources": {"jobs": {"job": each}}}))
        loaded = folder.load("job.json")
        ignored = [warning for warning in loaded.warnings if "This is ignored" in warning]
        only_alerts = isinstance(each, dict) and each | {"email_notifications": None} == (
            job | {"email_notifications": None}
        )
        assert loaded.errors or (only_alerts and ignored), each


def test_other_yaml_and_json_is_no_job_and_neither_is_what_lands_in_a_watched_folder(folder):
    folder.job(script("t"), trigger={"file_arrival": {"url": str(folder.path / "inbox")}})
    folder.write("playbook.yml", "- hosts: all\n  tasks: [{name: x}]")
    folder.write("broken.yaml", "a: [")
    folder.write("tasks.json", '{"name": "x", "tasks": [{"task_key": "a", "state": "done"}]}')
    folder.write("inbox/job.json", json.dumps({"name": "landed", "tasks": [script("t")]}))
    assert folder.workflow().name == "job"
    assert folder.load().warnings == []
    folder.write("almost.yml", {"jobs": {"almost": {"tasks": [script("t")]}}})
    assert "not loaded: almost.yml" in folder.load().warnings[0]
    assert "It holds no job" in folder.errors("playbook.yml")[0]


async def test_a_python_project_is_the_same_with_files_that_are_meant_for_databricks(folder):
    async def load():
        return await load_project(folder.path, load_settings(folder.path))

    flows = "from headrace import *\n@workflow\ndef flow(): empty('a')"
    folder.write("flows.py", f"# Databricks notebook source\n{flows}")
    folder.write("submit.json", json.dumps({"name": "sent", "tasks": [script("t")]}))
    folder.write("template.json", '{"tasks": [{"task_key": {{ key }}, "resources": {} }]}')
    folder.write("events.json", json.dumps([{"task_key": "a" * 1000}] * 5000))
    folder.write("theirs/databricks.yml", "include: [gone.yml]")
    folder.job(script("t"), key="theirs/job")
    project = await load()
    assert ([each.name for each in project.workflows], project.errors) == (["flow"], [])
    assert project.bundle == pack(folder.path, select_files(folder.path))
    assert "add a line `[databricks]`" in project.warnings[0]

    folder.write("headrace.toml", "[databricks]")
    assert "sent" in [each.name for each in (await load()).workflows]


def test_settings_as_people_save_them(folder):
    text = (
        '[databricks.jobs]\r\n123 = "nightly"\r\n[databricks.variables]\r\nn = 3\r\nok = true\r\n'
    )
    folder.write("headrace.toml", text.encode("utf-8-sig"))
    settings = load_settings(folder.path).databricks
    assert (settings.jobs, settings.variables) == ({"123": "nightly"}, {"n": "3", "ok": "true"})
    for text, message in {
        '[databricks.tables]\nmain.sales.orders = "lake"': "Put a name with dots in quotes",
        '[databricks.warehouse]\na = "b"': "Did you mean 'warehouses'",
        '[databricks.warehouses]\na = "postgresql://u:hunter2@h"': "the name of a secret",
    }.items():
        folder.write("headrace.toml", text)
        with pytest.raises(UsageError, match=message) as refusal:
            load_settings(folder.path)
        assert "hunter2" not in str(refusal.value)
