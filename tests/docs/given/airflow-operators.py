from headrace import testing


def test_the_operator_runs_on_its_connection(monkeypatch, tmp_path):
    monkeypatch.setenv(
        "AIRFLOW_CONN_DB", f'{{"conn_type": "sqlite", "host": "{tmp_path}/shop.db"}}'
    )
    run = testing.run(upkeep)
    assert run.state == "success", run.reason
    assert (tmp_path / "shop.db").exists()
