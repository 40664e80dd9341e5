"""Where a job's code works, and what it leaves on the runner."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

from headrace.bundles.archive import pack, unpack
from headrace.kinds.scripts.workspace import locked_at_version
from tests.sdk.databricks.code_files import source
from tests.sdk.databricks.tasks import typed
from tests.support.file_watching import drop


def test_a_notebook_works_in_its_folder_and_its_sql_in_one_session_on_the_runners_database(folder):
    folder.write("headrace.toml", '[databricks.warehouses]\nw = "db"')
    folder.write("conf/size.txt", "large")
    folder.write("make.sql", "create table t as select 'session' as kind")
    folder.write(
        "src/n.py",
        source(
            "# MAGIC %sql create temp table u as select kind from t",
            "# MAGIC %sql select kind from u",
            "dbutils.notebook.exit(_sqldf[0]['kind'] + ' ' + open('../conf/size.txt').read())",
        ),
    )
    folder.job(
        typed("make", "sql_task", warehouse_id="w", file={"path": "make.sql"}),
        typed("t", "notebook_task", "make", notebook_path="src/n", warehouse_id="w"),
    )
    task = folder.run(secrets={"db": "sqlite:///shop.db"}).tasks["t"]
    assert (task.error, task.result) == (None, "session large")


def ship(project, **files):
    for name, text in files.items():
        drop(project, name, text=text)
    unpack(pack(project, list(map(Path, files))), project / "shipped")
    return project / "shipped"


def test_a_workspace_follows_each_deploy_and_keeps_what_tasks_wrote(tmp_path):
    workspace = tmp_path / "workspace"

    def deploy(version, **files):
        with locked_at_version(workspace, shipped := ship(tmp_path / version, **files)):
            return shipped

    shipped = deploy("1", code="old", seed="0", deleted="back", **{"conf/gone": "old"})
    (workspace / "seed").write_text("1")
    (workspace / "output").write_text("kept")
    (workspace / "deleted").unlink()
    assert (shipped / "seed").read_text() == "0"
    deploy("2", code="new", seed="0", deleted="back", conf="a file")
    found = {file.name: file.read_text() for file in workspace.glob("[!.]*")}
    assert found == {
        "code": "new",
        "seed": "1",
        "output": "kept",
        "deleted": "back",
        "conf": "a file",
    }


def test_versions_take_turns_in_a_workspace_and_attempts_of_one_share_it(tmp_path, monkeypatch):
    workspace, said = tmp_path / "workspace", SimpleQueue()
    old, new = ship(tmp_path / "1", code="old"), ship(tmp_path / "2", code="new")
    monkeypatch.setattr("builtins.print", lambda line, **_: said.put(line))

    def attempt(shipped):
        with locked_at_version(workspace, shipped):
            return (workspace / "code").read_text()

    with ThreadPoolExecutor() as pool:
        with locked_at_version(workspace, old):
            assert pool.submit(attempt, old).result(timeout=60) == "old"
            second = pool.submit(attempt, new)
            assert "tasks of another version" in said.get(timeout=60)
            third = pool.submit(attempt, old)
            assert "its turn" in said.get(timeout=60)
            assert (workspace / "code").read_text() == "old"
        assert (second.result(), third.result()) == ("new", "old")


def test_executed_notebooks_go_after_sixty_days(folder):
    for days in (59, 61):
        (run := Path(".notebooks/removed", str(days))).mkdir(parents=True)
        (run / "t-1.ipynb").touch()
        os.utime(run, (then := time.time() - days * 86400, then))
    folder.job(typed("t", "notebook_task", notebook_path="ok.py"))
    run = folder.run()
    assert {each.parent.name for each in Path(".notebooks").glob("*/*/*.ipynb")} == {"59", run.id}
