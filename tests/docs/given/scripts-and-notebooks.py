from pathlib import Path

from headrace import testing


def test_the_notebook_and_the_script_run(tmp_path):
    Path(tmp_path, "a.csv").write_text("id\n1\n2\n")
    run = testing.run(nightly, params={"landing": str(tmp_path)}, at="2026-03-01")
    assert run.state == "success", run.reason
