import pytest

from headrace import testing


@pytest.mark.parametrize("name", ["finals", "daily"])
def test_each_dag_runs(name):
    run = testing.run(testing.load_dags("sample.py")[name], at="2030-06-01")
    assert run.state == "success", run.reason
