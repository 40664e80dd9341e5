"""`headrace debug` on a DAG's task."""

import pytest

from tests.sdk.airflow.dags import dag_file

pytestmark = pytest.mark.integration

DAG = """
    from airflow.providers.standard.triggers.temporal import DateTimeTrigger
    import pendulum

    class Total(BaseOperator):
        def execute(self, context):
            self.defer(trigger=DateTimeTrigger(pendulum.instance(START)), method_name="done")

        def done(self, context, event):
            Variable.set("seen", "yes")
            return sum(context["ti"].xcom_pull(task_ids="double")) // 0

    with DAG("sums"):
        @task
        def double(n): return 2 * n

        double.expand(n=[1, 2]) >> Total(task_id="total")
"""


def test_a_deferring_task_reads_its_runs_xcoms_and_sets_no_variable(site):
    site.write("dags.py", dag_file(DAG.replace('Variable.set("seen", "yes")', "pass")))
    site.up()
    run = site.json("start", "sums", "--wait", status=1)["id"]

    site.write("dags.py", dag_file(DAG.replace(" // 0", "")))
    assert site.json("debug", run, "total", site.project)["result"] == 6
    assert "seen" not in site.cli("variables", "list").stdout
