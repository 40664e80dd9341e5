"""An asset's Kafka watchers, as the trigger of a workflow that updates the asset."""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from headrace.airflow.errors import Unsupported
from headrace.authoring.triggers import Topic
from headrace_model.errors import UsageError
from headrace_model.triggers import Trigger

_KAFKA = "airflow.providers.apache.kafka.triggers.await_message.AwaitMessageTrigger"
_FROM_THE_START = ("earliest", "smallest", "beginning")


class Watching(NamedTuple):
    trigger: Trigger
    warnings: list[str]


def options_of(asset: Any, dag: Any) -> list[dict[str, Any]]:
    """The arguments of each watcher's AwaitMessageTrigger, which the other Kafka triggers wrap."""
    found = []
    for watcher in asset.watchers:
        kind, options = watcher.trigger.serialize()
        if kind != _KAFKA:
            raise Unsupported(
                dag,
                f"Nothing runs the watchers of {asset.name!r}, as {kind.rpartition('.')[2]} does "
                "not read Kafka. Update the asset from a native workflow on FileArrival or "
                "TableUpdate, with `headrace emit`, or from any Kafka producer.",
            )
        found.append(options)
    return found


def watching(asset: Any, dag: Any) -> Watching:
    topics, warnings = {}, []
    for options in options_of(asset, dag):
        name = options["kafka_config_id"]
        try:
            config = Connection.get(name).extra_dejson
        except AirflowNotFoundException:
            config = {}
        if not (servers := config.get("bootstrap.servers")):
            warnings.append(
                f"The connection {name!r} names no servers where it is deployed from, so "
                f"{asset.name!r} watches Headrace's own bus. For another cluster, set "
                f"AIRFLOW_CONN_{name.upper()} there."
            )
        has_login = config.get("security.protocol", "plaintext").lower() != "plaintext"
        secret = f"login_{name}" if has_login else None
        if secret:
            warnings.append(
                f"The login of the connection {name!r} is not deployed. Give it to the trigger "
                f"service as the secret {secret!r}, in the form that a Topic takes."
            )
        start = "earliest" if config.get("auto.offset.reset") in _FROM_THE_START else "latest"
        for topic in options["topics"]:
            try:
                topics[topic] = Topic(topic, start, servers, secret).formula
            except UsageError as error:
                raise Unsupported(dag, f"Name each topic of {asset.name!r}. {error}") from None
    if not topics:
        raise Unsupported(dag, f"The watchers of {asset.name!r} have no topics. Name one.")
    return Watching(Trigger(on=reduce(or_, topics.values())), warnings)
