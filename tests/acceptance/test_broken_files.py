"""One broken file does not block its folder, and its workflows stay as they were deployed."""

import subprocess

import pytest

from headrace import Client
from headrace.loaders import subprocess_loader
from headrace.loaders.project import load_project
from headrace_events.config.settings import Settings
from headrace_model.errors import DefinitionError
from tests.support.probes import eventually

JOB = "resources: {jobs: {%s: {tasks: [{task_key: t, %s}]}}}"
CONDITION = "condition_task: {op: EQUAL_TO, left: a, right: a}"


def flow(name, result=1, options=""):
    return f"@workflow({options})\ndef {name}(): task(lambda: {result}, name='t')()\n"


async def loaded(site):
    project = await load_project(site.project, Settings(), keep_going=True)
    project.require_workflows()
    return sorted(each.name for each in project.workflows), sorted(project.broken)


def test_run_goes_on_and_reports_the_broken_file(site):
    site.define(flow("good"), "good.py")
    site.define(flow("bad") + "1 / 0", "bad.py")

    assert "bad.py:4: ZeroDivisionError" in site.cli("run", site.project, "good").stderr
    for name, problem in ((["bad"], "no workflow 'bad' in the files that"), ([], "Say which")):
        refusal = site.cli("run", site.project, *name, status=2).stderr
        assert "bad.py:4: ZeroDivisionError" in refusal
        assert problem in refusal


def test_a_broken_file_s_workflows_keep_their_code_and_commit(site):
    def commit():
        git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-mChange"]):
            subprocess.run([*git, *arguments], cwd=site.project, check=True, capture_output=True)
        return site.project.as_uri()

    site.define("def make(name): workflow(name=name)(lambda: empty())", "factory.py")
    site.define("from factory import make\nmake('ma' + 'de')\n" + flow("old"), "a.py")
    site.define(flow("good") + flow("dropped"), "b.py")
    site.define(flow("deleted"), "c.py")
    site.define(flow("moved"), "d.py")
    first = site.client.deploy(commit()).commit
    site.define("def oops(:", "a.py")
    site.define(flow("good", 2), "b.py")
    site.define(flow("moved") + "import not_there", "e.py")
    (site.project / "c.py").unlink()
    (site.project / "d.py").unlink()

    with pytest.raises(DefinitionError, match=r"a\.py:2"):
        site.client.deploy(url := commit())
    result = site.json("deploy", url, "--keep-going")

    assert (result["changed"], result["removed"]) == (["good"], ["deleted", "dropped"])
    assert result["kept"] == ["made", "moved", "old"]
    assert [each.partition(":")[0] for each in result["errors"]] == ["a.py", "e.py"]
    assert "a.py:2" in site.client.audit(limit=1)[0].detail
    site.serve("planner", "dispatcher", "runner")
    runs = [site.client.start(name, wait=True) for name in ("old", "good")]
    assert [(run.tasks["t"].result, run.commit) for run in runs] == [
        (1, first),
        (2, result["commit"]),
    ]


def test_up_starts_with_a_broken_file_and_a_console_keeps_going_too(site):
    site.define(flow("good"), "good.py")
    site.define("1 / 0", "other.py")
    up = site.up(None, "--link")
    assert "other.py:2: ZeroDivisionError" in up.log.read_text()
    site.define(flow("other"), "other.py")
    eventually(lambda: len(site.client.workflows()) == 2)

    site.define(flow("first"), "../second/first.py")
    site.write("../second/marks.py", "")
    with Client(url=up.link) as remote:
        assert remote.deploy(site.folder / "second").added == ["first"]
        site.define("1 / 0", "../second/first.py")
        with pytest.raises(DefinitionError, match=r"first\.py:2"):  # nothing loads
            remote.deploy(site.folder / "second", keep_going=True, allow_empty=True)
        site.define(flow("new"), "../second/new.py")
        result = remote.deploy(site.folder / "second", keep_going=True)
    assert (result.added, result.kept, result.removed) == (["new"], ["first"], [])


async def test_each_way_to_break_a_file_spoils_only_that_file(site):
    broken = {
        "a_importer.py": "import z_good\n1 / 0",
        "crash.py": "os._exit(9)",
        "exits.py": "sys.exit()",
        "half.py": flow("half") + flow("never", options="on=Cron('0 0 30 2 *')"),
        "frozen.py": "@workflow\ndef frozen(): shell(f'echo {time.time()}')",
        "copy.py": flow("twice"),
        "twice.py": flow("twice"),
        "caller.py": "@workflow\ndef caller(): run_workflow('good', params={'no': 1})",
    }
    for name, source in broken.items():
        site.define(source, name)
    site.define(flow("good"), "z_good.py")

    assert await loaded(site) == (["good"], sorted(broken))


@pytest.mark.long
async def test_a_file_that_hangs_is_left_out(site, monkeypatch):
    monkeypatch.setattr(subprocess_loader, "_LOAD_SECONDS", 20)
    site.define("signal.pause()", "hangs.py")
    site.define(flow("good"), "z_good.py")

    assert await loaded(site) == (["good"], ["hangs.py"])


async def test_a_job_file_spoils_its_bundle_only_if_the_others_depend_on_it(site):
    for bundle in ("one", "two"):
        site.write(f"{bundle}/databricks.yml", "bundle: {name: b}\ninclude: ['*.yml']")
        site.write(f"{bundle}/good.yml", JOB % (bundle, CONDITION))
    site.write("one/refused.yml", JOB % ("refused", "pipeline_task: {pipeline_id: x}"))
    site.write("one/torn.yml", "resources: {jobs: [")
    assert await loaded(site) == (["one", "two"], ["one/refused.yml", "one/torn.yml"])

    site.write("one/torn.yml", "targets: {prod: [")
    names, broken = await loaded(site)
    assert names == ["two"]
    assert "one/good.yml" in broken


def test_what_lands_in_the_folder_of_a_kept_workflow_is_not_deployed(site):
    inbox = site.project / "inbox"
    site.define(flow("good"), "good.py")
    site.define(flow("reader", options=f"on=FileArrival({str(inbox)!r})"), "reader.py")
    site.client.deploy(site.project)
    site.define("def oops(:", "reader.py")
    site.define(flow("arrived"), "inbox/arrived.py")

    with pytest.raises(DefinitionError, match=r"inbox/arrived\.py would be deployed as code"):
        site.client.deploy(site.project, keep_going=True)
