"""Each bundle in ../shared/cases/projects gives the result that its RIGHT.txt describes."""

import shutil

import pytest

from tests.sdk.databricks.code_files import commit_all
from tests.support.paths import CASES
from tests.support.site import results
from tests.support.spark import real_spark, starts_spark  # noqa: F401


@pytest.fixture
def case(folder):
    def copy(name, right):
        if not (source := CASES / "projects" / name).is_dir():
            pytest.skip(f"the case is not beside this checkout: ../shared/cases/projects/{name}")
        assert f"Right result: {right}" in (source / "RIGHT.txt").read_text()
        return shutil.copytree(source, folder.path, dirs_exist_ok=True)

    return copy


def test_bundle_git(case, folder, capfd):
    project = case("bundle-git", "loads, with the values taken from git")
    commit = commit_all(project, "https://example.com/stamp.git")
    assert folder.run("stamp").state == "success"
    assert f"https://example.com/stamp.git at {commit}\n" in capfd.readouterr().out


def test_child_job_parameter(case, folder, site):
    site.cli("validate", case("child-job-parameter", "loads, and the child gets colour=blue"))
    (child,) = folder.run("parent").children
    assert child.tasks["say"].result == "blue"


@pytest.mark.parametrize(
    ("name", "key"), [("duplicate-key", "size"), ("unknown-field", "cluster_notes")]
)
def test_what_is_only_a_warning(case, folder, name, key):
    case(name, "a warning")
    loaded = folder.load()
    assert (loaded.errors, [each.name for each in loaded.workflows]) == ([], ["one"])
    assert [key in warning for warning in loaded.warnings] == [True]


def test_notebook_path(case, folder, capfd):
    project = case("notebook-path", "prints the notebook's path")
    assert folder.run("one_step").state == "success"
    assert f"{project}/write" in capfd.readouterr().out.splitlines()


@starts_spark
def test_delta_format(case, site):
    assert site.json("run", case("delta-format", "success"))["state"] == "success"
    assert (site.folder / "numbers_delta/_delta_log").is_dir()


@starts_spark
def test_table_between_tasks(case, site):
    project = case("table-between-tasks", "success; read returns 3")
    assert results(site.json("run", project))["read"] == "3"


@starts_spark
def test_three_part_name(case, site):
    project = case("three-part-name", "success, with main mapped to a local catalog")
    assert site.json("run", project)["state"] == "success"
    assert (site.folder / ".catalog/tables/main.shop.numbers/_delta_log").is_dir()
