from sample import refresh

from headrace import testing


def test_the_task_reads_the_range_of_versions(capsys):
    change = {"kind": "table", "name": "lake/orders", "data": {"from_version": 3, "to_version": 5}}
    assert testing.run(refresh, events=[change]).state == "success"
    assert "3 5" in capsys.readouterr().out
