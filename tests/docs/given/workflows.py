from headrace import testing


def test_results_are_passed_on():
    assert testing.run(nightly).tasks["load"].result == 42


def test_the_task_reads_the_date_of_its_run():
    run = testing.run(daily, at="2026-03-01T06:00")
    assert run.tasks["load_day"].result == "Loaded 2026-03-01"
