from pathlib import Path

from headrace import testing


def test_the_sensor_waits_for_its_file():
    assert testing.run(nightly).tasks["export_is_ready"].state == "timed_out"
    Path("export").mkdir()
    Path("export/_SUCCESS").touch()
    assert testing.run(nightly).tasks["load"].state == "success"


def test_the_answer_is_passed_on():
    run = testing.run(refund, approve={"approval": {"choice": "card", "params": {"amount": 12.5}}})
    assert run.tasks["pay"].result == "Paid 12.5 by card"
