"""Installed as a user installs it, away from the checkout, Headrace runs the example."""

import shutil
import subprocess
import sys

import pytest

from tests.support.paths import CHECKOUT

SHIPPED = ("pyproject.toml", "README.md", "events", "schemas", "sdk", "services")
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
UV = [sys.executable, "-m", "uv", "--quiet"]


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(source):
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", source.parent / "dist", source)
    return next((source.parent / "dist").glob("headrace-*.whl"))


def as_git_url(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Copy", "--no-gpg-sign"]):
        call(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("package", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.long)])
def test_an_installed_copy_runs_the_example(package, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    for name in SHIPPED:
        copy = shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy
        copy(CHECKOUT / name, source / name)
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    call(*UV, "pip", "install", "--python", programs / "python", package(source))
    shutil.rmtree(source)
    example = shutil.copytree(CHECKOUT / "examples" / "orders", tmp_path / "orders")

    report = call(programs / "python", "demo.py", cwd=example).partition("report.txt\n")[2]

    assert sorted(line.split()[0] for line in report.splitlines() if line) == [
        "lyon",
        "oslo",
        "porto",
    ]
    call(programs / "headrace", "init", "new", cwd=tmp_path)
    assert "Hello, world!" in call(programs / "headrace", "run", "new", "hello", cwd=tmp_path)
