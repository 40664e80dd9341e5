from pathlib import Path


def test_the_copy_has_the_workflow(tmp_path):
    Path("flows.py").write_text("from headrace import *\n@workflow\ndef flow(): empty()\n")
    with Client() as client:
        client.deploy("flows.py")
    copy_installation(str(tmp_path / "copy"))
    with Client(str(tmp_path / "copy")) as client:
        assert [each.name for each in client.workflows()] == ["flow"]
