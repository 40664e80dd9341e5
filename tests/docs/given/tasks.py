from headrace import testing


def test_no_rows_are_skipped():
    assert testing.run(nightly).tasks["load"].result == 2
    assert testing.run(nightly, params={"rows": []}).tasks["load"].state == "skipped"


def test_the_delay_doubles_and_the_callback_is_called(capsys):
    run = testing.run(watched, replace={load: ConnectionError("down")})
    assert 210 <= run.elapsed.total_seconds() <= 231
    assert f"Run {run.id} failed: " in capsys.readouterr().out
