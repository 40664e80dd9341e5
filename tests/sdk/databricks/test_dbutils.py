"""dbutils.fs, dbutils.notebook.run and the notebook's context."""

import json

import pytest

from headrace.kinds.scripts.dbutils_fs import Files
from headrace.kinds.scripts.mapped_paths import MappedPaths
from headrace_model.errors import BadValue
from tests.sdk.databricks.code_files import jupyter, source
from tests.sdk.databricks.tasks import typed


@pytest.fixture
def fs(tmp_path):
    return Files(MappedPaths({"/Volumes/a/b/c": f"{tmp_path}/c", "dbfs:/mnt/": f"{tmp_path}/mnt"}))


def test_files_are_written_listed_moved_and_removed(fs, tmp_path):
    fs.put("/Volumes/a/b/c/in/a [1].txt", "é")
    fs.mkdirs("dbfs:/Volumes/a/b/c/in/empty")
    (tmp_path / "c/in/.a [1].txt.crc").touch()
    assert [(it.path, it.size, it.isDir()) for it in fs.ls("/Volumes/a/b/c/in/")] == [
        ("dbfs:/Volumes/a/b/c/in/a [1].txt", 2, False),
        ("dbfs:/Volumes/a/b/c/in/empty/", 0, True),
    ]
    fs.mv("/Volumes/a/b/c/in", "/mnt/done", recurse=True)
    assert fs.ls("/Volumes/a/b/c") == []
    assert fs.head("/dbfs/mnt/done/a [1].txt") == "é"
    fs.cp("dbfs:///mnt/done/a [1].txt", f"file:{tmp_path}")
    assert (tmp_path / "a [1].txt").read_text() == "é"
    fs.put("/mnt/done/a [1].txt", "new", overwrite=True)
    assert sorted(it.name for it in (tmp_path / "mnt/done").iterdir()) == ["a [1].txt", "empty"]
    assert [fs.rm("/mnt/done", True), fs.rm("/mnt/done")] == [True, False]


def test_removing_a_folder_leaves_those_that_its_name_would_match_as_a_pattern(fs):
    for name in ("a*", "ab"):
        fs.put(f"/mnt/{name}/file", "")
    fs.rm("/mnt/a*", True)
    assert [each.name for each in fs.ls("/mnt")] == ["ab/"]


def test_nothing_is_lost_by_mistake(fs, tmp_path):
    fs.put("/mnt/in/a", "kept")
    for error, message, call in [
        (FileExistsError, "overwrite=True", lambda: fs.put("/mnt/in/a", "")),
        (IsADirectoryError, "recurse=True", lambda: fs.rm("/mnt/in")),
        (OSError, "into itself", lambda: fs.mv("/mnt/in/a", "/mnt/in")),
        (FileNotFoundError, "java.io.FileNotFoundException", lambda: fs.ls("/mnt/none")),
        (BadValue, "databricks.paths", lambda: fs.rm(str(tmp_path), True)),
        (BadValue, "databricks.paths", lambda: fs.rm("/mnt/..", True)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert fs.head("/mnt/in/a") == "kept"


def test_a_move_does_not_remove_what_it_has_just_written(fs, tmp_path):
    fs.put("/mnt/in/in/a", "kept")
    (tmp_path / "mnt/latest").symlink_to("in")
    for start, target in [("in/in/a", "latest/in/a"), ("in", "latest/old"), ("in", "")]:
        with pytest.raises(OSError, match="into itself"):
            fs.mv(f"/mnt/{start}", f"/mnt/{target}", True)
    assert [each.name for each in fs.ls("/mnt/in")] == ["in/"]
    assert fs.head("/mnt/in/in/a") == "kept"
    fs.mv("/mnt/in/in", "/mnt/in", True)
    assert fs.head("/mnt/in/a") == "kept"


def test_the_root_is_never_removed(tmp_path):
    fs = Files(MappedPaths({"dbfs:/": str(tmp_path)}))
    fs.put("/a", "kept")
    for call in (lambda: fs.rm("", True), lambda: fs.mv("/", "memory://elsewhere", True)):
        with pytest.raises(BadValue, match="root"):
            call()
    assert fs.head("/a") == "kept"


def test_a_path_may_be_mapped_to_a_url(tmp_path):
    fs = Files(MappedPaths({"/mnt/far": f"memory://{tmp_path.name}", "/mnt": str(tmp_path)}))
    fs.put("/mnt/in/a", "text")
    fs.mv("/mnt/in", "/mnt/far/in", True)
    assert [fs.head(each.path) for each in fs.ls("/mnt/far/in")] == ["text"]
    assert list(tmp_path.iterdir()) == []


def run_notebook(folder, code):
    folder.write("src/main.py", source(code))
    folder.job(typed("t", "notebook_task", notebook_path="src/main", base_parameters={"n": "own"}))
    return folder.run().tasks["t"]


def test_notebooks_run_at_once_each_with_its_own_widgets_and_variables(folder):
    folder.write("headrace.toml", '[databricks.paths]\n"/Repos/etl" = "."')
    child = """
from databricks.sdk import runtime
import builtins
builtins.all_started.wait()
secret = runtime.dbutils.widgets.get("n") + dbutils.widgets.get("n")
dbutils.notebook.exit(secret)"""
    folder.write("lib/child.ipynb", jupyter(child))
    task = run_notebook(
        folder,
        """
import builtins, concurrent.futures, threading
builtins.all_started = threading.Barrier(2)
paths = ["../lib/child", "/Workspace/Repos/etl/lib/child"]
with concurrent.futures.ThreadPoolExecutor(2) as pool:
    said = list(pool.map(lambda n: dbutils.notebook.run(paths[n], 0, {"n": n}), range(2)))
del builtins.all_started
dbutils.notebook.exit([*said, dbutils.widgets.get("n"), "secret" in globals()])""",
    )
    assert task.result == "['00', '11', 'own', False]"


@pytest.mark.parametrize(
    ("child", "call", "message"),
    [
        ("1 / 0", "'child', 0", "The notebook child failed. ZeroDivisionError"),
        ("import time\nwhile True: time.sleep(0.01)", "'child', 0.1", "timed out after 0.1"),
        ("", "'./gone', 0", "There is no notebook './gone'"),
        ("", "'/Shared/a/b', 0", '[databricks.paths] "/Shared/a"'),
    ],
)
def test_a_notebook_that_cannot_be_run_fails_its_caller(folder, child, call, message):
    folder.write("src/child.py", source(child))
    assert message in run_notebook(folder, f"dbutils.notebook.run({call})").error


def test_the_context_says_where_and_in_which_run_a_notebook_is(folder):
    folder.write("headrace.toml", '[databricks.workspace]\nuser = "ada"')
    task = run_notebook(
        folder,
        """
import json
it = dbutils.notebook.entry_point.getDbutils().notebook().getContext()
said = [it.notebookPath().get(), it.userName().get(), it.tags().apply("jobId")]
said += [it.apiToken().getOrElse(None), json.loads(it.toJson())["tags"]["taskKey"]]
dbutils.notebook.exit(json.dumps(said))""",
    )
    assert json.loads(task.result) == [f"{folder.path}/src/main", "ada", "job", None, "t"]
