from pathlib import Path

from headrace import testing


def test_the_template_is_filled_in():
    run = testing.run(greet, at="2026-03-01")
    assert run.tasks["export"].result == "Exporting eu for 2026-03-01"


def test_later_tasks_use_the_values():
    run = testing.run(export)
    assert run.tasks["dump"].values["code"] == "007"
    assert run.tasks["tell"].result == "12 rows"
    assert Path("orders.csv.gz").exists()
