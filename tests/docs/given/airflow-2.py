from headrace import testing


def test_the_dag_runs_but_for_its_query():
    run = testing.run(testing.load_dags("sample.py")["sales"], replace={"load": None})
    assert run.state == "success", run.reason
