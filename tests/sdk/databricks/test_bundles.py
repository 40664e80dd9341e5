"""What a bundle ships, what it takes from git, and what it is only warned of."""

import json
import subprocess

import pytest

from headrace.bundles.archive import names_in
from headrace.loaders.project import load_project
from headrace_events.config.loading import load_settings
from headrace_model import limits
from tests.sdk.databricks.code_files import commit_all, source
from tests.sdk.databricks.tasks import echo, script, typed


def bundle(folder, *tasks, name="databricks.yml", **fields):
    jobs = {"job": {"tasks": list(tasks) or [script("t")]}}
    folder.write(name, {"bundle": {"name": "b"}, "resources": {"jobs": jobs}} | fields)


async def shipped(folder):
    loaded = await load_project(folder.path, load_settings(folder.path))
    assert loaded.errors == []
    return set(names_in(loaded.bundle)), "\n".join(loaded.warnings)


async def test_all_files_ship_but_ignored_hidden_large_and_secret_ones(folder, monkeypatch):
    monkeypatch.setattr(limits, "BUNDLE_BYTES", 20_000)
    bundle(folder, sync={"include": ["out/**", ".env"], "exclude": ["docs/", "bad.py", "ok.py"]})
    for name in ("conf/a.yml", "seed.csv", "docs/a.md", "out/a.csv", ".env", "landing/a.csv"):
        folder.write(name, "a")
    folder.write(".gitignore", "out/")
    folder.write("big.csv", "a" * 10_001)
    folder.write("conf/db.ini", "password = hunter2")
    folder.write("headrace.toml", '[databricks.paths]\n"/Volumes/a/b/c" = "landing"')
    names, warnings = await shipped(folder)
    assert names == {"databricks.yml", "ok.py", "echo.py", "conf/a.yml", "seed.csv"}
    assert "big.csv, as it is large" in warnings
    assert "conf/db.ini, as it may hold a credential" in warnings
    assert "'out/**' matches no file" in warnings


async def test_sync_is_merged_from_included_files_and_the_target(folder):
    target = {"dev": {"sync": {"exclude": ["./dev.csv"]}}}
    bundle(folder, include=["more/*.yml"], targets=target, sync={"paths": [".", "../common"]})
    folder.write("more/sync.yml", {"sync": {"exclude": ["*.txt"]}})
    for name in ("dev.csv", "a.txt", "more/b.txt", "../common/c.csv", "../other/d.csv"):
        folder.write(name, "a")
    names, _ = await shipped(folder)
    data = {name.rpartition("/")[2] for name in names if name.endswith((".csv", ".txt"))}
    assert data == {"a.txt", "c.csv"}


async def test_no_other_way_leads_to_a_hidden_or_ignored_file(folder):
    bundle(folder, name="b/databricks.yml", sync={"paths": [".", "../own", "../.ci/out"]})
    folder.write("b/ok.py", "")
    folder.write(".gitignore", "own/\n")
    folder.write("b/.headraceignore", "!wanted.note\n")
    folder.write("everywhere", "*.note\n")
    for name in ("own/a.txt", ".ci/out/b.txt", "b/.env", "b/my.note", "b/wanted.note", "c.txt"):
        folder.write(name, "a")
    for link, target in {"env.txt": ".env", "linked": "../own", "c.txt": "../c.txt"}.items():
        (folder.path / "b" / link).symlink_to(target)
    for words in (["init", "-q"], ["config", "core.excludesFile", folder.path / "everywhere"]):
        subprocess.run(["git", *words], cwd=folder.path, check=True)
    loaded = await load_project(folder.path / "b", load_settings(folder.path / "b"))
    assert set(names_in(loaded.bundle)) == {"databricks.yml", "ok.py", "wanted.note", "c.txt"}
    assert "as it is hidden or ignored" in "\n".join(loaded.warnings)


async def test_key_stores_and_azures_keys_count_as_credentials(folder):
    bundle(folder)
    kept_back = {"a.pfx", "a.jks", "a.keytab", "terraform.tfstate", "azure.txt"}
    for name in kept_back:
        folder.write(name, "AccountName=a;AccountKey=YQ==" if name == "azure.txt" else "a")
    names, _ = await shipped(folder)
    assert not names & kept_back


def test_git_gives_its_values_without_a_login(folder):
    names = ("origin_url", "branch", "commit", "bundle_root_path")
    bundle(folder, echo("t", [f"${{bundle.git.{name}}}" for name in names]))
    assert "so they are empty: bundle.git.origin_url" in folder.load().warnings[0]
    commit = commit_all(folder.path, "https://ci:t0ken@example.com/r.git")
    said = json.loads(folder.run().tasks["t"].result)
    assert said == ["https://example.com/r.git", "trunk", commit, "."]
    bundle(folder, echo("t", ["${bundle.git.branch}"]), bundle={"git": {"branch": "release"}})
    assert folder.run().tasks["t"].result == '["release"]'


TWICE = """
variables: {size: {default: s}}
targets:
  dev: {default: true, variables: {size: m, size: m}}
  prod: {variables: {size: l, size: xl}}
resources:
  jobs:
    job:
      tasks:
        - task_key: t
          new_cluster: {num_workers: 1, num_workers: 2}
          spark_python_task: {python_file: echo.py, parameters: ["${var.size}"]}
"""


def test_a_repeated_key_is_an_error_only_if_its_values_differ_and_are_used(folder):
    folder.write("databricks.yml", TWICE)
    assert "given twice: size, num_workers" in folder.load().warnings[0]
    assert folder.run().tasks["t"].result == '["m"]'
    (error,) = folder.errors(target="prod")
    assert "'size' is given twice, first at databricks.yml:4" in error


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"max_retrys": 1}, "ignored in: job.yml:10. Did you mean 'max_retries'?"),
        ({"email_notifications": {"on_failure": "a@example.com"}}, "must be a list"),
    ],
)
def test_what_the_databricks_cli_passes_over_is_a_warning(folder, fields, warning):
    folder.job(script("t", **fields))
    loaded = folder.load()
    assert loaded.errors == []
    assert [warning in each for each in loaded.warnings] == [True]


def test_a_parameter_that_a_child_does_not_declare_holds_only_in_runs_that_get_it(folder):
    folder.write("say.py", source("dbutils.notebook.exit(dbutils.widgets.get('size'))"))
    say = typed("say", "notebook_task", notebook_path="say.py", base_parameters={"size": "s"})
    folder.job(say, key="child")
    folder.job(typed("call", "run_job_task", job_id="child", job_parameters={"size": "l"}))
    assert folder.run().children[0].tasks["say"].result == "l"
    assert folder.run("child").tasks["say"].result == "s"


@pytest.mark.parametrize(
    ("name", "settings", "place"),
    [
        ("`Dev`.shop.Orders", "", ".catalog/tables/dev.shop.orders"),
        ("orders", '[databricks]\ncatalog = "lake"', "project/lake/tables/main.default.orders"),
    ],
)
def test_a_table_trigger_looks_among_the_tables_that_tasks_save(folder, name, settings, place):
    folder.write("headrace.toml", settings)
    folder.job(script("t"), trigger={"table_update": {"table_names": [name]}})
    (table,) = folder.workflow().trigger.sources
    assert table.location == str(folder.path.parent / place)
    assert "[databricks.tables]" in folder.load().warnings[0]
