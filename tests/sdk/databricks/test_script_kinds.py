"""Scripts, wheels, JARs and notebooks, as Python workflows use them."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import nbformat
import pytest

from headrace import jar, notebook, script, wheel
from tests.sdk.databricks.code_files import jupyter, make_wheel, source
from tests.support.one_task import error, mistake, outcome, result, run_of
from tests.support.servers import skip_for_lack_of

SECRETS = {"shop_password": "hunter2-hunter2", "db": "sqlite:///shop.db"}


@pytest.fixture
def write(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    return folder.write


def kept(pattern=".notebooks/flow/*/*.ipynb"):
    (file,) = Path().glob(pattern)
    nbformat.validate(copy := nbformat.read(file, 4))
    return copy.cells


def test_a_script_gets_its_arguments_its_neighbours_and_dbutils(write):
    write("jobs/helper.py", "NAME = 'helper'")
    write(
        "jobs/first.py",
        """
        import sys, helper
        from databricks.sdk.runtime import dbutils as imported
        from pyspark.dbutils import DBUtils
        assert imported is globals()["dbutils"] is DBUtils(None) and __name__ == "__main__"
        dbutils.jobs.taskValues.set(key="seen", value=[helper.NAME, *sys.argv[1:]])
        sys.exit(0)
        """,
    )
    write(
        "second.py",
        """
        values = dbutils.jobs.taskValues
        dbutils.widgets.text("size", "small")
        found = [values.get("first", "seen", debugValue=1), values.get("first", "no", default=0)]
        try:
            dbutils.notebook.exit([*found, dbutils.widgets.get("size")])
        except Exception:
            raise AssertionError
        """,
    )

    def add():
        first = script("jobs/first.py", ["{{ ds }}", "a b; $(c)", 3], name="first")
        first >> script("second.py", name="second")

    assert (
        run_of(add).tasks["second"].result
        == "[['helper', '2026-03-01', 'a b; $(c)', '3'], 0, 'small']"
    )


def test_a_script_ends_as_it_would_under_python(write):
    write(
        "late.py",
        """
        import atexit, threading, time
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor()
        pool.submit(print)
        file = open("out.txt", "w")
        def finish(text): file.write(text)
        atexit.register(finish, "at exit")
        threading.Thread(target=lambda: (time.sleep(0.05), finish("thread, "))).start()
        """,
    )
    result(lambda: script("late.py"))
    assert Path("out.txt").read_text() == "thread, at exit"


@pytest.mark.parametrize(
    "start",
    [
        "pool = ThreadPoolExecutor(1); pool.submit(time.sleep, 0.05); pool.submit(finish)",
        "ThreadPoolExecutor(1).submit(finish)",
        "threading.Timer(0.05, threading.Thread(target=finish).start).start()",
    ],
)
def test_a_script_is_not_over_until_what_it_left_running_is(write, start):
    write(
        "late.py",
        f"""
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        def finish(time=time, values=dbutils.jobs.taskValues):
            time.sleep(0.05)
            values.set("done", True)
        {start}
        """,
    )
    assert run_of(lambda: script("late.py", name="t")).tasks["t"].values == {"done": True}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\n1 / 0", "ZeroDivisionError: division by zero (at a.py:2)"),
        ("import sys; sys.exit(3)", "It exited with status 3"),
        ("dbutils.fs.mounts()", "dbutils.fs.mounts is not available outside Databricks"),
        ("dbutils.widgets.get('x')", "No widget or parameter is named 'x'"),
        ("dbutils.jobs.taskValues.get('other', 'x', default=1)", "'other' is not a task"),
        ("raise ValueError(dbutils.secrets.get('shop', 'password'))", "ValueError: ***"),
    ],
)
def test_a_script_fails_with_its_cause(write, code, message):
    write("a.py", code.encode())
    assert message in error(lambda: script("a.py"), secrets=SECRETS)


def test_mistakes_are_found_at_load(write):
    write("scala.py", source("1", "# MAGIC %scala\n# MAGIC val a = 1"))
    write("runs.py", source("# MAGIC %run ./gone"))
    write("splices.py", source("# MAGIC %sql select * from ${table}"))
    write("broken.ipynb", "{}")
    assert "There is no file 'gone.py'" in mistake(lambda: script("gone.py"))
    assert "outside the project" in mistake(lambda: script("../a.py"))
    assert "Arguments are a list" in mistake(lambda: script("ok.py", "--day 1"))
    assert "scala.py:6: A %scala cell cannot run here" in mistake(lambda: notebook("scala.py"))
    assert "runs.py:2: There is no notebook './gone'" in mistake(lambda: notebook("runs.py"))
    assert "IDENTIFIER(:table)" in mistake(lambda: notebook("splices.py"))
    assert "not a notebook" in mistake(lambda: notebook("broken.ipynb"))


def test_a_wheels_entry_points(write):
    code = "import sys\ndef main(): dbutils.notebook.exit(sys.argv)\ndef fails(): return 2"
    make_wheel(Path("dist/my_tool-1.0-py3-none-any.whl"), my_tool=code)

    def calling(name, *args, **options):
        return lambda: wheel("my-tool", name, *args, file="dist/*.whl", **options)

    assert (
        result(calling("go", ["a"], params={"day": "{{ ds }}"}))
        == "['go', 'a', '--day=2026-03-01']"
    )
    assert result(calling("main")) == "['main']"
    assert error(calling("fails")) == "It exited with status 2"
    assert "no entry point 'og'" in error(calling("og"))
    assert "is not installed" in error(lambda: wheel("my-tool", "go"))


@pytest.mark.integration
def test_a_jar(write):
    if not shutil.which("javac"):
        skip_for_lack_of("the JAR test needs a JDK")
    write(
        "Echo.java",
        """
        class Echo {
            public static void main(String[] args) {
                System.out.println(System.getProperty("to") + String.join("|", args));
                System.exit(args.length == 0 ? 4 : 0);
            }
        }
        """,
    )
    subprocess.run(
        ["javac", "-J-Xshare:auto", "-J-XX:TieredStopAtLevel=1", "Echo.java"], check=True
    )
    with zipfile.ZipFile("echo.jar", "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", "Main-Class: Echo\n")
        archive.write("Echo.class")
    assert (
        result(lambda: jar("echo.jar", ["{{ ds }}", "a b"], java_options=["-Dto=>"]))
        == ">2026-03-01|a b"
    )
    assert "status 4" in error(lambda: jar("*.jar", main_class="Echo"))


def test_a_source_notebook_runs_each_kind_of_cell(write):
    make_wheel(Path("my_tool-1.0-py3-none-any.whl"), my_tool="NAME = 'installed'")
    write("lib/shared.py", source("def twice(n): return 2 * n\nwho = dbutils.widgets.get('who')"))
    text = source(
        "# MAGIC %md\n# MAGIC # Title",
        "# MAGIC %pip install -q --offline \\\n# MAGIC  ./my_tool-1.0-py3-none-any.whl\n"
        "# MAGIC dbutils.library.restartPython()",
        '# MAGIC %run ./lib/shared $who="ada l"',
        "# DBTITLE 1,A title\n# MAGIC %sql\n# MAGIC select :day as day, 21 as n",
        "# MAGIC %sh echo from bash; false",
        "import my_tool\nprint(dbutils.secrets.get(scope='shop', key='password'))\ntwice(4)",
        "dbutils.notebook.exit([who, _sqldf[0]['day'], twice(_sqldf[0]['n']), my_tool.NAME])",
        "raise AssertionError",
    )
    write("main.py", text.replace("\n", "\r\n").encode("utf-8-sig"))
    ended = result(
        lambda: notebook("main.py", {"day": "{{ ds }}"}, connection="db"), secrets=SECRETS
    )
    assert ended == "['ada l', '2026-03-01', 42, 'installed']"
    cells = kept()
    assert (cells[0].cell_type, cells[0].source) == ("markdown", "# Title")
    assert cells[4].outputs[0].text.startswith("from bash\nThe command exited with status 1")
    assert (cells[5].outputs[0].text, cells[5].outputs[1].data["text/plain"]) == ("***\n", "8")
    assert cells[-1].execution_count is None


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("x = 1\n1 / 0", "ZeroDivisionError: division by zero (at a.py:7)"),
        ("# MAGIC %sh -e\n# MAGIC false", "status 1. (at a.py:6)"),
        ("# MAGIC %run ./a", "would run itself"),
        ("# MAGIC %pip uninstall x", "only %pip install can"),
    ],
)
def test_a_source_notebook_fails_at_its_line(write, cell, message):
    write("a.py", source("pass", cell))
    assert message in error(lambda: notebook("a.py"))
    assert kept()[1].outputs[-1].output_type == "error"


def test_a_jupyter_notebook_takes_parameters_and_its_copy_has_the_outputs(write):
    parameters = nbformat.v4.new_code_cell("n = 1", metadata={"tags": ["parameters"]})
    stale = nbformat.v4.new_code_cell(
        "never", outputs=[nbformat.v4.new_output("stream", text="old")]
    )
    write(
        "report.ipynb",
        jupyter(
            nbformat.v4.new_markdown_cell("# Report"),
            parameters,
            "%env TO=world\nlines = !echo $TO\nprint(lines[0])\nn + 1",
            "from IPython.display import HTML\ndisplay(HTML('<b>hi</b>'))\nn;",
            "if n > 5: dbutils.notebook.exit(n)\nraise KeyError('small')",
            stale,
        ),
    )
    assert result(lambda: notebook("report.ipynb", {"n": 41}, output="out/{{ ds }}.ipynb")) == "41"
    cells = kept("out/2026-03-01.ipynb")
    assert cells[2].outputs[0].text.endswith("world\n")
    assert cells[2].outputs[1].data == {"text/plain": "42"}
    assert [each.data["text/html"] for each in cells[3].outputs] == ["<b>hi</b>"]
    assert cells[4].outputs == cells[5].outputs == []

    failed = outcome(lambda: notebook("report.ipynb"))
    assert failed.error == "KeyError: 'small' (at report.ipynb, cell 5)"
    assert "KeyError" in json.dumps(kept()[4].outputs)
