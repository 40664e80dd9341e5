import os
from pathlib import Path

from headrace import testing


def test_dbt_is_given_the_command_and_the_day(monkeypatch, tmp_path):
    (program := tmp_path / "dbt").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/called\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    run = testing.run(transform, at="2026-03-01", secrets={"db": "pw-4f9a1c"})
    assert run.state == "success", run.reason
    called = Path(tmp_path, "called").read_text()
    assert "build --select tag:daily" in called
    assert "2026-03-01" in called
