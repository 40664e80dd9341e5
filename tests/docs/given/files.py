from sample import ingest

from headrace import testing


def test_each_file_is_loaded(tmp_path):
    (file := tmp_path / "monday.csv").write_text("item\ntea\n")
    assert testing.run(ingest, files=[file]).tasks["load"].result == [2]
