"""With no `requirements`, a project's pyproject.toml and uv.lock say what it needs."""

import subprocess

import pytest
from uv import find_uv_bin

from headrace.environments.installed import installed_versions
from headrace.loaders.project import load_project
from headrace_events.config.settings import Settings

FLOW = """
    @task
    def version():
        import greeter
        return greeter.VERSION

    @workflow
    def flow():
        version()
"""


def declare(site, *dependencies, more=""):
    project = f"name = 'shop'\nversion = '1'\ndependencies = {list(dependencies)}"
    site.write("pyproject.toml", f"[project]\n{project}\n{more}")


async def load(site, **settings):
    site.define(FLOW)
    return await load_project(site.project, Settings(cache_dir=str(site.folder), **settings))


def test_dependencies_are_installed_at_their_locked_versions(site, wheels):
    wheels.add("greeter", "1")
    wheels.add("linter", "1")
    declare(site, "greeter", more="[dependency-groups]\ndev = ['linter']")
    subprocess.run([find_uv_bin(), "lock", "-q"], cwd=site.project, check=True)
    wheels.add("greeter", "2")
    assert site.run(FLOW)["tasks"]["version"]["result"] == "1"
    assert not [*site.folder.glob(".cache/environments/*/venv/**/linter.py")]
    (site.project / "uv.lock").unlink()
    assert site.run(FLOW)["tasks"]["version"]["result"] == "2"


def test_only_a_runner_that_lacks_the_dependencies_builds(site, wheels):
    wheel = wheels.add("greeter", "1")
    wheels.add("greeter", "2")
    declare(site, "greeter", "headrace", "absent; python_version < '3'")
    with_greeter = {"PYTHONPATH": str(wheel)}
    assert site.run(FLOW, env=with_greeter)["tasks"]["version"]["result"] == "1"
    site.cli("deploy", site.project, env=with_greeter)
    assert not [*site.folder.glob(".cache/environments/*/venv")]
    site.serve("planner", "dispatcher", "runner")
    assert site.client.start("flow", wait=True).tasks["version"].result == "1"


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ("", "cannot be installed"),
        ("[tool.uv.sources]\nprivate = { path = '../private' }", "uv lock"),
        ("[[[", "cannot be read"),
    ],
)
async def test_dependencies_that_cannot_be_had_are_a_warning(site, wheels, more, why):
    declare(site, "private", more=more)
    loaded = await load(site)
    assert (loaded.errors, len(loaded.workflows)) == ([], 1)
    assert why in loaded.warnings[0]
    assert (await load(site, requirements=())).warnings == []


def test_what_is_installed_is_checked_with_versions_extras_and_what_it_needs():
    assert {"jinja2", "markupsafe"} <= installed_versions(["Jinja2>=3"]).keys()
    assert installed_versions(["jinja2<1"]) is None
    assert installed_versions(["jinja2[i18n]", "not-installed"]) is None
    assert installed_versions(["jinja2 @ https://example.com/jinja2.zip"]) is None
    assert "cramjam" not in installed_versions(["aiokafka"])
    assert "cramjam" in installed_versions(["aiokafka[lz4]"])
