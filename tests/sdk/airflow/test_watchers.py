"""Asset watchers on Kafka."""

import json

import pytest

from headrace import Topic, testing
from headrace_model import triggers
from headrace_model.errors import DefinitionError
from tests.sdk.airflow.dags import dag_file

SOURCE = """
    import json
    from airflow.sdk import AssetWatcher
    from airflow.providers.apache.kafka.triggers.await_message import AwaitMessageTrigger
    from airflow.providers.common.messaging.triggers.msg_queue import MessageQueueTrigger
    from airflow.providers.standard.triggers.file import FileDeleteTrigger

    def large(least, message):
        order = json.loads(message.value())
        return order["total"] >= least and [message.key().decode(), order]

    orders = Asset("shop/orders", watchers=[AssetWatcher(name="w", trigger=%s)])

    for name in "de":
        with DAG(name, schedule=[orders]):
            @task
            def read(triggering_asset_events=None):
                return [each.extra for each in triggering_asset_events[orders]]

            read()
"""
FILTERED = (
    "MessageQueueTrigger(scheme='kafka', topics=['orders'], apply_function='dags.large', "
    "apply_function_args=[100])"
)


@pytest.mark.integration
def test_a_record_that_the_function_accepts_updates_the_asset_for_every_dag(site):
    site.write("dags.py", dag_file(SOURCE % FILTERED))
    site.up(None)

    site.client.produce("orders", {"total": 5}, key="bob")
    site.client.produce("orders", {"total": 500}, key="ann")

    for dag in "de":
        (run,) = site.ended(dag)
        payload = ["ann", {"total": 500}]
        assert run.tasks["read"].result == [{"from_trigger": True, "payload": payload}]


def test_with_no_function_the_payload_is_the_text_and_a_tombstone_is_passed_over(load):
    dags = load(SOURCE % "AwaitMessageTrigger(['orders'])")
    records = [testing.event(Topic("orders")), testing.event(Topic("orders"), "hello")]

    fed = testing.feed(list(dags.values()), records)

    assert sorted(dags) == ["d", "e", "watch_shop_orders"]
    assert {run.state.value for run in fed.runs} == {"success"}
    (run,) = (each for each in fed.runs if each.workflow == "d")
    assert run.tasks["read"].result == [{"from_trigger": True, "payload": "hello"}]


def test_the_connection_names_the_cluster_and_its_login_stays_out_of_the_spec(load, monkeypatch):
    extra = {
        "bootstrap.servers": "127.0.0.1:9093",
        "security.protocol": "SASL_SSL",
        "sasl.password": "a-long-password",
        "auto.offset.reset": "earliest",
    }
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "kafka", "extra": extra}))

    dags = load(SOURCE % "AwaitMessageTrigger(['orders'], kafka_config_id='shop')")

    spec = dags["watch_shop_orders"].spec
    topic = triggers.Topic("orders", "earliest", "127.0.0.1:9093", "login_shop")
    assert spec.trigger.sources == (topic,)
    assert "a-long-password" not in repr(spec)


@pytest.mark.parametrize(
    ("trigger", "fix"),
    [
        ("FileDeleteTrigger(filepath='x')", "FileDeleteTrigger does not read Kafka"),
        ("AwaitMessageTrigger(['^orders.*'])", "Name each topic"),
    ],
)
def test_other_watchers_are_refused(load, trigger, fix):
    with pytest.raises(DefinitionError, match=fix):
        load(SOURCE % trigger)
