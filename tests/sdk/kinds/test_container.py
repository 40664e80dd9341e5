"""What is asked of an engine. tests/platform/test_container_kind.py runs a real one."""

import os
import shutil
import subprocess

import pytest

from headrace import container
from tests.support.one_task import error, mistake, outcome, result


def test_the_invocation(engine):
    done = outcome(
        lambda: container(
            "tools:{{ ds }}",
            "load --day={{ ds }} 'two words' {{ v }}",
            env={"TOKEN": "{{ secret('api') }}", "KEY": "{{ secret('key') }}", "HOME": "/in"},
            volumes=["./out/{{ ds }}:/out:ro", "cache:/cache"],
            cpus=1.5,
            flags=["--gpus=all"],
            engine=engine.program,
            using={"v": "a b'; $(c)"},
        ),
        secrets={"api": "open sesame", "key": "line one\nline two"},
    )
    assert done.result == "finished", done.error
    create, start = engine.calls()
    assert create[:2] == ["create", "--rm"]
    assert create[5:] == [
        "--cpus=1.5",
        f"--volume={os.getcwd()}/out/2026-03-01:/out:ro",
        "--volume=cache:/cache",
        "--gpus=all",
        *("tools:2026-03-01", "load", "--day=2026-03-01", "two words", "a b'; $(c)"),
    ]
    assert start == ["start", "--attach", create[2].removeprefix("--name=")]
    file = engine.folder / "environment"
    assert file.stat().st_mode & 0o777 == 0o600
    assert file.read_text().splitlines()[-3:] == ["TOKEN=open sesame", "KEY", "HOME=/in"]
    assert (engine.folder / "inherited").read_text() == "line one\nline two"


def test_the_real_client_understands_the_invocation(engine):
    """With --help it reads every option, and asks no engine."""
    if not (docker := shutil.which("docker")):
        pytest.skip("the docker command is not installed")
    settings = {"entrypoint": "sh", "workdir": "/w", "user": 1, "network": "none", "pull": "never"}
    options = {"cpus": 1, "memory": "1g", "volumes": ["a:/a"], "engine": engine.program}
    outcome(lambda: container("x", ["fail"], retries=1, **settings, **options))
    assert {call[0] for call in engine.calls()} == {"create", "start", "rm", "ps"}
    for verb, *words in engine.calls()[:4]:
        flags = [word for word in words if word.startswith("--")]
        subprocess.run([docker, verb, *flags, "--help"], check=True, capture_output=True)


def test_a_failure_leaves_no_container(engine):
    assert "status 3" in error(lambda: container("x", ["fail"], engine=engine.program))
    assert "could not create" in error(lambda: container("missing", engine=engine.program))
    assert engine.containers() == []


def test_a_value_is_one_argument_and_a_list_is_spread(engine):
    using = {"one": "a b", "many": ["c d"]}
    for command, words in [("{{ one }}", ["a b"]), (["x", "{{ many }}", 1], ["x", "c d", "1"])]:
        result(lambda: container("image", command, engine=engine.program, using=using))  # noqa: B023
        assert engine.calls()[-2][5:] == ["image", *words]


def test_a_value_cannot_become_an_option(engine):
    options = {"engine": engine.program, "using": {"image": "--privileged", "path": "/:/host"}}
    assert "name of an image" in error(lambda: container("{{ image }}", **options))
    assert "cannot hold ':'" in error(lambda: container("x", volumes=["{{ path }}:/in"], **options))
    assert "on the runner's PATH" in error(lambda: container("x", engine="no-such-engine"))


def test_mistakes_are_found_at_load_time():
    assert "Pass it in env=" in mistake(lambda: container("x", ["{{ secret('api') }}"]))
    assert "name of an image" in mistake(lambda: container("python 3"))
    assert "No closing quotation" in mistake(lambda: container("x", "echo 'a"))
    assert "SOURCE:/path/inside" in mistake(lambda: container("x", volumes=["/data"]))
    assert "could miss" in mistake(lambda: container("x", flags=["--name=mine"]))
    assert "environment variable" in mistake(lambda: container("x", env={"A=B": "1"}))
