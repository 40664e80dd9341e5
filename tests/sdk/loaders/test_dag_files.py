"""Which files are DAG files. Finding them needs no Airflow."""

import os
from pathlib import Path

import pytest

from headrace.airflow.load.dag_files import DagFiles
from headrace.loaders.airflow_project import AirflowProject

DAG = "from airflow.sdk import DAG\ndag = DAG('d')"
COSMOS = "from cosmos import DbtDag\nd = DbtDag()"


@pytest.fixture(autouse=True)
def no_ambient_airflow(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        monkeypatch.delenv(name)


@pytest.fixture
def find(tmp_path):
    def find(dags, others=None):
        files = dict.fromkeys(dags.split(), DAG) | (others or {})
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        found = DagFiles(tmp_path, [Path(name) for name in files if name.endswith(".py")])
        return " ".join(map(str, found.folder_of)), found.warnings

    return find


@pytest.mark.parametrize(
    ("files", "imported", "warned_of"),
    [
        ("dags/a.py drafts/b.py plugins/c.py top.py", "dags/a.py", ["top.py"]),
        ("airflow/dags/a.py scripts/b.py", "airflow/dags/a.py", ["scripts/b.py"]),
        ("a.py team/b.py team/dags/c.py", "a.py team/b.py team/dags/c.py", []),
    ],
)
def test_only_the_dags_folder_is_searched(find, files, imported, warned_of):
    found, warnings = find(files)
    assert (found, [each.partition(":")[0] for each in warnings]) == (imported, warned_of)


def test_the_folder_comes_from_airflow_s_settings(find, monkeypatch, tmp_path):
    files = "dags/a.py flows/b.py other/c.py"
    assert find(files, {"airflow.cfg": "[core]\ndags_folder = /opt/a/flows"})[0] == "flows/b.py"
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(tmp_path / "other"))
    assert find(files)[0] == "other/c.py"


def test_a_file_needs_airflow_s_words_only_in_safe_mode(find, monkeypatch):
    files = {"a.py": COSMOS, "b.py": f"# airflow\n{COSMOS}"}
    found, (warning,) = find("", files)
    assert (found, warning.partition(":")[0]) == ("b.py", "a.py")
    monkeypatch.setenv("AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE", "False")
    assert find("", files) == ("a.py b.py", [])


@pytest.mark.parametrize(
    ("syntax", "lines", "imported"),
    [
        ("", "*_old.py\n!b_old.py", "a b_old x/c x/d_old"),
        ("", "x/\n!c.py", "a b_old"),
        ("", r".*_old\.py  # as for Airflow 2", "a x/c"),
        ("glob", "old", "a b_old x/c x/d_old"),
        ("regexp", "old\n(", "a x/c"),
    ],
)
def test_airflowignore(find, monkeypatch, syntax, lines, imported):
    monkeypatch.setenv("AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX", syntax)
    inner = {"dags/x/.airflowignore": "!d_old.py"} if "!" in lines else {}
    files = "dags/a.py dags/b_old.py dags/x/c.py dags/x/d_old.py"
    found, _ = find(files, {"dags/.airflowignore": lines} | inner)
    assert found == " ".join(f"dags/{name}.py" for name in imported.split())


def test_the_root_is_above_dags_only_if_that_is_an_airflow_project_s(find, tmp_path, monkeypatch):
    find("dags/team/a.py")
    assert AirflowProject.around(tmp_path / "dags/team/a.py") == (tmp_path, Path("dags"))
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        assert AirflowProject.around(tmp_path / "dags") is None
    find("", {"dags/native.py": "from headrace import workflow\n@workflow\ndef flow(): ..."})
    assert AirflowProject.around(tmp_path / "dags") is None
