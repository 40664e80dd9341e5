import os
from pathlib import Path

import pytest

from headrace.bundles.archive import pack, unpack
from headrace.bundles.selection import root_of, select_files
from headrace_model import limits
from headrace_model.errors import DefinitionError

FILES = {
    "flows.py": "",
    "load.sql": "",
    "tool": "#!/bin/sh",
    "output.csv": "marked executable, as on a Windows mount",
    "lookup/rates.csv": "",
    "package/__init__.py": "",
    "package/generated.py": "",
    "package/.gitignore": "generated.py",
    "scripts/job.sh": "",
    "inbox/dropped.py": "",
    "scratch/notes.py": "",
    "env/pyvenv.cfg": "",
    "env/lib/module.py": "",
    ".env": "",
    ".git/hook.py": "",
    ".gitignore": "\ufeffscratch/\r\nbuild\\\r\n!\r\n[z-a]\r\n",
}


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name in ("tool", "output.csv"):
        (tmp_path / name).chmod(0o755)
    (tmp_path / "package" / "loop").symlink_to(tmp_path)
    return tmp_path


def selected(path, include=()):
    return set(map(str, select_files(path, include, [root_of(path) / "inbox"])))


BESIDE = {"flows.py", "load.sql", "tool", "package/__init__.py"}


def test_a_folder_ships_its_code_and_no_data_secrets_or_environments(project):
    assert selected(project) == BESIDE | {"scripts/job.sh"}


def test_a_single_file_takes_only_the_code_and_packages_beside_it(project):
    assert selected(project / "flows.py") == BESIDE


def test_data_goes_only_by_include_and_never_if_hidden(project):
    assert selected(project / "flows.py", ["lookup/*.csv", ".env"]) == BESIDE | {"lookup/rates.csv"}


@pytest.mark.parametrize("file", [".gitignore", "team/.gitignore", ".git/info/exclude"])
def test_what_the_repository_around_a_project_ignores_stays_out(tmp_path, file):
    project = tmp_path / "team/flows"
    for folder in (project, tmp_path / ".git/info"):
        folder.mkdir(parents=True)
    for name in ("flows.py", "passwords.py", "api_pb2.py"):
        (project / name).touch()
    (tmp_path / file).write_text("**/flows/passwords.py\n*_pb2.py\n/flows.py")
    assert selected(project) == selected(project / "flows.py") == {"flows.py"}
    (project / ".headraceignore").write_text("!*_pb2.py")
    assert selected(project) == {"flows.py", "api_pb2.py"}
    (tmp_path / file).write_text("*")  # so the project is no part of that repository
    assert selected(project) == {"flows.py", "api_pb2.py", "passwords.py"}


def test_a_bundle_depends_on_content_alone_and_scripts_run_however_they_were_saved(project):
    files = [Path("scripts/job.sh")]
    (project / files[0]).write_bytes(b"#!/bin/sh\necho hi\n")
    clean = pack(project, files)
    (project / files[0]).write_bytes("#!/bin/sh\r\necho hi\r\n".encode("utf-8-sig"))
    os.utime(project / files[0], (0, 0))
    assert pack(project, files) == clean
    unpack(clean, project / "out")
    assert (project / "out" / files[0]).stat().st_mode & 0o777 == 0o555


def test_a_bundle_past_the_limit_is_refused_before_it_is_read(project):
    os.truncate(project / "load.sql", limits.BUNDLE_BYTES * 100)
    with pytest.raises(DefinitionError, match=r"limit of 64 MiB. The largest files are load\.sql"):
        pack(project, select_files(project))


def test_a_bad_pattern_or_file_name_is_named(project):
    with pytest.raises(DefinitionError, match="is not a pattern"):
        select_files(project, ["data\\"])
    (project / os.fsdecode(b"caf\xe9.sql")).touch()
    with pytest.raises(DefinitionError, match=r"caf\\xe9.sql' is not text"):
        select_files(project)
