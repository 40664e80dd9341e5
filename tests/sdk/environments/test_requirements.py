"""From the setting to requirement files, and from those to an environment."""

import asyncio
import subprocess

import pytest

from headrace.environments import store
from headrace.environments.installer import BuildFailed
from headrace.environments.requirements import read_requirement_files
from headrace.environments.store import EnvironmentStore
from headrace_events.config.settings import Settings
from headrace_model.errors import DefinitionError


@pytest.fixture
def environments(tmp_path):
    return EnvironmentStore(Settings(cache_dir=str(tmp_path / "cache")))


def evaluate(environment, module, expression):
    command = [environment.python, "-c", f"import {module}; print({module}.{expression})"]
    return subprocess.check_output(command, text=True).strip()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_includes_are_flattened_and_comments_dropped(tmp_path, encoding):
    (tmp_path / "more").mkdir()
    (tmp_path / "all.txt").write_text("# é\r\n-r more/base.txt\r\nb \\\r\n >=2 # why", encoding)
    (tmp_path / "more/base.txt").write_text("a\n--constraint=pins.txt\n-r ../all.txt")
    (tmp_path / "more/pins.txt").write_text("a<3")
    assert read_requirement_files(tmp_path, "all.txt") == {
        "requirements.txt": b"a\nb  >=2\n",
        "constraints.txt": b"a<3\n",
    }
    assert (
        read_requirement_files(tmp_path, ["# none yet", "--no-index"])
        == read_requirement_files(tmp_path, ())
        == {}
    )


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        (["a", "-i https://me:hunter2@index.invalid"], "entry 2: This URL may hold a password"),
        (["a @ git+https://hunter2@git.invalid/a"], "may hold a password"),
        (["--index-url https://me:a/hunter2@index.invalid/simple"], "may hold a password"),
        (["https://files.invalid/a.whl?signature=hunter2"], "may hold a password"),
        (["-r https://files.invalid/more.txt"], "cannot be a URL"),
        (["-e ."], "uv build --wheel"),
        (["../library[extra]"], "uv build --wheel"),
        (["dist/a-1-py3-none-any.whl"], "There is no file"),
        (["a", "-f nowhere"], "There is no folder"),
        ("pandas", "list packages as in"),
        ("pyproject.toml", "uv export"),
    ],
)
def test_what_could_not_or_should_not_travel_is_refused(tmp_path, declared, complaint):
    with pytest.raises(DefinitionError, match=complaint) as refusal:
        read_requirement_files(tmp_path, declared)
    assert "hunter2" not in str(refusal.value)


def test_urls_without_credentials_pass_as_written(tmp_path):
    lines = [
        "-i https://me:${TOKEN}@index.invalid/simple",
        "a @ git+ssh://git@git.invalid/a.git@v1#subdirectory=x",
        "b @ git+https://git.invalid/b@v1 ; python_version > '3'",
    ]
    assert (
        read_requirement_files(tmp_path, lines)["requirements.txt"].decode().splitlines() == lines
    )


async def test_a_variable_is_in_neither_the_files_nor_a_reason(
    tmp_path, wheels, environments, monkeypatch
):
    wheel = wheels.add("private", "1", folder=tmp_path / "hunter2-token")
    monkeypatch.setenv("PLACE", wheel.parent.as_uri())
    requirements = read_requirement_files(tmp_path, [f"private @ ${{PLACE}}/{wheel.name}"])
    requirements = await environments.pin(requirements)
    assert b"hunter2" not in b"".join(requirements.values())
    wheel.unlink()
    with pytest.raises(BuildFailed, match=r"\*\*\*") as failure:
        async with environments.using(requirements):
            pass
    assert "hunter2" not in str(failure.value)


async def test_the_projects_versions_win_but_headrace_is_always_our_own(
    tmp_path, wheels, environments
):
    wheels.add("headrace", "99")
    wheels.add("rich", "0.1", needs=["headrace>=99"])
    requirements = await environments.pin(
        read_requirement_files(tmp_path, ["rich", "headrace==99"])
    )
    async with environments.using(requirements) as environment:
        assert evaluate(environment, "rich", "VERSION") == "0.1"
        assert evaluate(environment, "headrace", "workflow.__name__") == "workflow"

    wheels.add("msgspec", "0.1")
    with pytest.raises(BuildFailed, match=r"msgspec>=0\.19"):
        await environments.pin(read_requirement_files(tmp_path, ["msgspec==0.1"]))


async def test_versions_are_pinned_for_other_platforms_too(tmp_path, wheels, environments):
    wheels.add("top", "1", needs=["apple; sys_platform == 'darwin'"])
    wheels.add("apple", "3")
    requirements = await environments.pin(read_requirement_files(tmp_path, ["top"]))
    assert requirements["constraints.txt"] == b"apple==3 ; sys_platform == 'darwin'\ntop==1\n"


async def test_only_the_last_used_are_kept_and_those_in_use(
    tmp_path, wheels, environments, monkeypatch
):
    monkeypatch.setattr(store, "KEPT", 2)

    def using(version):
        wheels.add("a", version)
        return environments.using(read_requirement_files(tmp_path, [f"a=={version}"]))

    built = []
    async with using("0") as held:
        (old_downloads := held.folder.parents[1] / "uv-1").mkdir()
        for version in "123":
            async with using(version) as environment:
                built.append(environment)
        assert [each.folder.exists() for each in (held, *built)] == [True, False, True, True]
    assert not old_downloads.exists()


async def test_a_build_is_shared_and_one_cut_off_is_made_again(
    tmp_path, wheels, environments, site
):
    gate = site.gate("build")
    wheels.add_source("slow", "1", f"open({str(tmp_path / 'gates/build')!r}).read()")
    requirements, builds = read_requirement_files(tmp_path, ["slow"]), []

    async def version():
        async with environments.using(requirements, lambda: builds.append(1)) as environment:
            return evaluate(environment, "slow", "VERSION")

    cut_off = asyncio.create_task(version())
    await asyncio.to_thread(gate.wait_for_task)
    cut_off.cancel()
    await asyncio.wait([cut_off])
    gate.open()
    *versions, _ = await asyncio.gather(version(), version(), asyncio.to_thread(gate.open))
    assert (versions, len(builds)) == (["1", "1"], 2)
