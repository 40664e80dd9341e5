"""Libraries, environments and %pip, with the real uv and a folder for its index."""

import json
import sys
import zipfile
from importlib import metadata

import pytest

from headrace import wheel
from headrace.kinds.scripts import packages
from tests.sdk.databricks.code_files import jupyter, source
from tests.sdk.databricks.tasks import script, typed
from tests.support.one_task import mistake
from tests.support.wheels import wheels  # noqa: F401

VERSIONS = """
import sys
dbutils.notebook.exit(" ".join(__import__(name).VERSION for name in sys.argv[1:]))
"""


def pypi(*names):
    return [{"pypi": {"package": name}} for name in names]


def test_each_task_gets_the_versions_that_it_names(folder, wheels):  # noqa: F811
    for name, version in [("dep", "1"), ("dep", "2"), ("dep", "3"), ("croniter", "0.1")]:
        wheels.add(name, version)
    wheels.add("mine", "1", needs=["dep<3", "jinja2"], folder=folder.path / "dist")
    folder.write("versions.py", VERSIONS)
    folder.write("needs/all.txt", "-c limits.txt\r\ndep  # any\r\n".encode("utf-8-sig"))
    folder.write("needs/limits.txt", "dep<2")
    croniter = pytest.importorskip("croniter")

    def task(key, *names, **fields):
        return script(key, file="versions.py", args=names, **fields)

    dependencies = ["-r ${workspace.file_path}/needs/all.txt"]
    folder.job(
        task("pinned", "dep", "croniter", libraries=pypi("dep==2", "croniter==0.1")),
        task("from_file", "dep", environment_key="e"),
        task("of_a_wheel", "mine", "dep", libraries=[{"whl": "dist/*.whl"}]),
        script("there", libraries=pypi(f"jinja2=={metadata.version('jinja2')}")),
        script("absent", libraries=pypi("jinja2==0.0.1")),
        environments=[{"environment_key": "e", "spec": {"dependencies": dependencies}}],
    )
    assert folder.load().warnings == []
    tasks = folder.run().tasks
    assert [tasks[key].result for key in ("pinned", "from_file", "of_a_wheel")] == [
        "2 0.1",
        "1",
        "1 2",
    ]
    assert tasks["there"].state == "success"
    assert "libraries cannot be installed" in tasks["absent"].error
    assert sys.modules["croniter"] is croniter


def test_pip_keeps_what_is_there_and_replaces_what_was_imported(folder, wheels):  # noqa: F811
    for version in ("1", "20", "300"):
        wheels.add("dep", version)
    wheels.add("app", "1", needs=["dep"])
    with zipfile.ZipFile(wheels.add("sdk", "1"), "a") as sdk:
        for name in ("sdk/__init__", "sdk/runtime", "sql"):
            sdk.writestr(f"databricks/{name}.py", "")
    cells = (
        "import dep; seen = [dep.VERSION]",
        "!pip install app sdk",
        "from databricks import sql\nfrom databricks.sdk.runtime import dbutils",
        "import dep, app; seen += [dep.VERSION]",
        "%pip install dep==20\ndbutils.library.restartPython()",
        "import dep; dbutils.notebook.exit(' '.join([*seen, dep.VERSION]))",
    )
    folder.write("n.ipynb", jupyter(*cells))
    folder.job(typed("t", "notebook_task", libraries=pypi("dep==1"), notebook_path="n"))
    assert folder.run().tasks["t"].result == "1 1 20"


def test_a_token_for_pip_is_on_no_command_line(folder, wheels, monkeypatch):  # noqa: F811
    file, commands, run_command = (
        wheels.add("dep", "1", folder=folder.path / "s3cr3t-t0ken"),
        [],
        packages.run_command,
    )

    def noting(command, *arguments, **options):
        commands.append(command)
        run_command(command, *arguments, **options)

    monkeypatch.setattr(packages, "run_command", noting)
    cells = (
        "token = dbutils.secrets.get('index', 'token')",
        f"# MAGIC %pip install -f {file.parents[1].as_uri()}/$token dep",
        "import dep",
    )
    folder.write("n.py", source(*cells))
    folder.job(typed("t", "notebook_task", notebook_path="n"))
    assert folder.run(secrets={"index_token": "s3cr3t-t0ken"}).state == "success"
    assert len(commands) == 1
    assert "s3cr3t" not in json.dumps(commands)


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (
            {"pypi": {"package": "a", "repo": "https://u:hunter2@example.com"}},
            "may hold a password",
        ),
        ({"pypi": {"package": "-e ."}}, "name a wheel"),
        ({"pypi": {"repo": "https://example.com"}}, "package is missing"),
        ({"requirements": "gone.txt"}, "The file 'gone.txt' is not there"),
        ({"whl": "dist/*.whl"}, "mine-0.10-py3-none-any.whl and mine-0.9-py3-none-any.whl are one"),
    ],
)
def test_a_library_that_cannot_be_had_as_written(folder, wheels, library, message):  # noqa: F811
    for version in ("0.9", "0.10"):
        wheels.add("mine", version, folder=folder.path / "dist")
    folder.job(script("t", libraries=[library]))
    (error,) = folder.errors()
    assert error.startswith("job.yml:")
    assert message in error
    assert "hunter2" not in error


def test_a_pattern_must_not_match_an_old_build_too(tmp_path, wheels, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    for version in ("0.9", "0.10"):
        wheels.add("mine", version)
    assert "are one package" in mistake(lambda: wheel("mine", "main", file="index/*.whl"))
