from headrace import testing


def test_the_task_and_the_command_get_the_secret(capsys):
    run = testing.run(nightly, secrets={"db": "sqlite:///shop.db"}, variables={"region": "us"})
    assert "Loading us into" in capsys.readouterr().out
    assert run.tasks["shell"].result == "Connecting to ***"
