"""Projects as people lay them out: src/, tests/, helpers beside a file, and data files."""

import shutil
from pathlib import Path

import pytest

from headrace.bundles.archive import names_in
from headrace.loaders.project import load_project
from headrace_events.config.loading import load_settings
from headrace_events.config.settings import Settings
from tests.support.site import results

FLOW = """
    from headrace import task, workflow
    {imports}

    @task
    def answer():
        return {answer}

    @workflow
    def {name}():
        answer()
"""


def flow(name="flow", imports="", answer="1"):
    return FLOW.format(name=name, imports=imports, answer=answer)


async def names(site):
    loaded = await load_project(site.project, Settings())
    loaded.require_valid()
    return sorted(each.name for each in loaded.workflows)


def test_a_src_package_runs_as_deployed_even_where_it_is_installed_as_editable(site):
    site.write("src/shop/__init__.py", "")
    site.write("src/shop/prices.py", "PRICE = 1")
    site.write("src/shop/flows.py", flow("flow", "from shop import prices", "prices.PRICE"))
    site.write("tests/test_it.py", "import headrace, missing\ndef test_it(): ...")
    site.env["PYTHONPATH"] = str(site.project / "src")
    site.cli("deploy", site.project)
    site.write("src/shop/prices.py", "PRICE = 2")
    site.serve("planner", "dispatcher", "runner")
    assert results(site.json("start", "flow", "--wait")) == {"answer": 1}


async def test_a_src_package_is_imported_once(site):
    site.write("src/shop/__init__.py", "")
    site.write("src/shop/flows.py", flow("inner"))
    site.write("main.py", flow("outer", "import shop.flows"))
    assert await names(site) == ["inner", "outer"]


@pytest.mark.parametrize("imports", ["import src.shop.flows", "from ..shop import flows"])
async def test_src_may_still_be_used_as_a_package(site, imports):
    site.write("src/shop/__init__.py", "")
    site.write("src/shop/flows.py", flow("inner"))
    site.write("src/shop/more.py", flow("outer", imports))
    assert await names(site) == ["inner", "outer"]


async def test_tests_are_not_loaded_but_workflows_that_are_named_like_them_are(site):
    site.write("tests/test_it.py", "import pytest")
    site.write("tests/samples.py", flow("sample"))
    site.write("conftest.py", "import headrace, missing")
    site.write("jobs/load_test.py", "import headrace, missing\ndef test_it(): ...")
    site.write("test_feed.py", flow("feed") + "\n    def test_it(): ...")
    site.write("checks/tests/quality.py", flow("quality"))
    assert await names(site) == ["feed", "quality"]


def test_each_folder_has_its_own_helper(site):
    site.write("sales/utils.py", "NAME = 'sales'")
    site.write("v1.2/utils/__init__.py", "")
    site.write("v1.2/utils/names.py", "NAME = 'other'")
    site.write("v1.2/flows.py", flow("other", "import utils.names", "utils.names.NAME"))
    source = flow("sales", "from utils import NAME; import headrace", "NAME")
    site.write("sales/flows.py", source + "        headrace.run_workflow('other')")
    out = site.cli("run", site.project, "sales", "--slots", 1).stdout
    assert '"sales"' in out
    assert '"other"' in out


async def test_a_helper_that_another_hides_is_explained(site):
    site.write("utils.py", "")
    site.write("sales/utils.py", "NAME = 'sales'")
    site.write("sales/flows.py", flow(imports="import utils"))
    why = "`import utils` gives utils.py, and not sales/utils.py beside it"
    assert why in (await load_project(site.project, Settings())).warnings[0]
    site.write("sales/flows.py", flow(imports="from utils import NAME"))
    assert why in (await load_project(site.project, Settings())).errors[0]


@pytest.mark.parametrize(
    ("folder", "name", "taken_by"),
    [
        ("sales/", "yaml", "an installed package"),
        ("sales/", "calendar", "Python's own module"),
        ("", "msgspec", "an installed package"),  # Headrace has imported it already
    ],
)
async def test_a_helper_that_a_library_hides_is_explained(site, folder, name, taken_by):
    site.write(f"{folder}{name}.py", "NAME = 'sales'")
    why = f"`import {name}` gives {taken_by}, and not {folder}{name}.py. Rename"
    site.write(f"{folder}flows.py", flow(answer=f"1\n        import {name}"))
    [warning] = (await load_project(site.project, Settings())).warnings
    assert why in warning
    site.write(f"{folder}flows.py", flow(imports=f"from {name} import NAME"))
    assert why in (await load_project(site.project, Settings())).errors[0]


async def test_a_file_or_plain_folder_that_is_only_named_like_a_library_is_not_warned_of(site):
    site.write("sales/yaml.py", flow(imports="import yaml, json, utils"))
    site.write("sales/json/convert.py", "")
    site.write("sales/utils.py", "")
    assert (await load_project(site.project, Settings())).warnings == []


async def test_data_that_is_read_while_loading_is_shipped_unless_it_is_private(site, monkeypatch):
    monkeypatch.setenv("HEADRACE_SECRET_API", "hunter2-hunter2")
    read = {
        "conf/regions.txt": "eu",
        ".env": "A=1",
        "ignored.txt": "",
        "known.txt": "hunter2-hunter2",
        "login.txt": "postgres://me:pw@db/x",
        "service.json": '{"client_secret": "abc"}',
    }
    for name, text in (read | {"unread.txt": "", ".gitignore": "ignored.txt"}).items():
        site.write(name, text)
    reading = f"[(Path(__file__).parent / name).read_text() for name in {list(read)}]"
    site.write("flows.py", flow(imports=f"from pathlib import Path; {reading}"))
    loaded = await load_project(site.project, Settings())
    assert names_in(loaded.bundle) == ["conf/regions.txt", "flows.py", "marks.py"]
    assert Path("conf/regions.txt") in loaded.named
    warned = [each.split()[0] for each in loaded.warnings]
    assert warned == ["ignored.txt", "known.txt", "login.txt", "service.json"]


def test_a_task_that_misses_a_file_is_told_about_include(site):
    site.write("rates.csv", "1")
    run = site.run(
        """
        @task
        def relative():
            open("rates.csv")

        @task
        def by_a_library():
            raise RuntimeError(f"No files found that match {context().code_dir}/rates.csv")

        @workflow
        def flow():
            relative(), by_a_library()
        """,
        status=1,
    )
    assert ["`include`" in task["error"] for task in run["tasks"].values()] == [True, True]


def test_a_requirements_file_is_looked_for_beside_its_settings_first(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    Path("headrace.toml").write_text('requirements = "needs.txt"')
    site.write("needs.txt", "")
    assert load_settings(site.project).requirements == "needs.txt"
    shutil.copy(site.project / "needs.txt", site.folder)
    assert load_settings(site.project).requirements == str(site.folder / "needs.txt")
