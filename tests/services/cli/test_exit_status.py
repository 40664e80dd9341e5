"""A command's exit status says whether the work was done."""

import os
import subprocess
import sys


def test_waiting_for_a_run_that_is_skipped_is_a_failure(site):
    site.up("""
        @workflow(max_concurrent_runs=1, overlap="skip")
        def alone():
            approval("Go on?")
    """)
    site.cli("start", "alone")
    assert site.json("start", "alone", "--wait", status=1)["state"] == "skipped"


def test_text_that_the_output_cannot_encode_does_not_end_a_run(tmp_path):
    source = "from headrace import shell, workflow\n@workflow\ndef w(): shell('echo café')"
    (tmp_path / "w.py").write_text(source, encoding="utf-8")
    ended = subprocess.run(
        [sys.executable, "-m", "headrace_cli", "run", "w.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
        timeout=60,
    )
    assert (ended.returncode, rb"caf\xe9" in ended.stdout) == (0, True)
