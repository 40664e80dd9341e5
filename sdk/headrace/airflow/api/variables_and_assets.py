"""Serves variables, connections and asset events from Headrace's own."""

import json
import os
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any

from airflow.sdk import Connection

from headrace.airflow import internals, partitions
from headrace.airflow.request_routing import NOT_FOUND, Response, variable_response
from headrace.execution.call import Call
from headrace_events.messages.work import Event
from headrace_model.errors import BadValue
from headrace_model.names import derive_id


class VariablesAndAssets:
    """Each method answers the Airflow request of its name."""

    def __init__(self, call: Call) -> None:
        self.call = call
        # By connection id. Airflow itself says only that it "isn't defined".
        self.connection_errors: dict[str, str] = {}
        self._host = call.host

    def get_variable(self, request: Any) -> Response:
        variables = self._host.variables()
        if request.key.lower() in variables:
            return variable_response(request.key, variables[request.key.lower()])
        try:
            return variable_response(request.key, self._host.secret(request.key))
        except BadValue:
            return NOT_FOUND

    def get_variable_keys(self, request: Any) -> Response:
        prefix = (request.prefix or "").lower()
        keys = sorted(key for key in self._host.variables() if key.startswith(prefix))
        page = keys[request.offset : request.offset + request.limit]
        return Response("VariableKeysResult", {"keys": page, "total_entries": len(keys)})

    def put_variable(self, request: Any) -> None:
        self._host.set_variable(request.key, json.dumps(request.value))

    def delete_variable(self, request: Any) -> Response:
        self._host.set_variable(request.key, None)
        return Response("OKResponse", {"ok": True})

    def get_connection(self, request: Any) -> Response:
        name = request.conn_id
        try:
            found = _connection(name, self._host.secret(name))
            fields = {field: getattr(found, field) for field in internals.CONNECTION_FIELDS}
            return Response("ConnectionResult", fields | {"conn_type": found.conn_type or ""})
        except BadValue as problem:
            self.connection_errors[name] = (
                f"{str(problem).rstrip()} Or set AIRFLOW_CONN_{name.upper()}."
            )
        except Exception:  # its text may quote the secret
            self.connection_errors[name] = (
                f"The secret {name!r} is neither a connection's URI nor its JSON."
            )
        return NOT_FOUND

    def mask_environment(self) -> None:
        """A task can print AIRFLOW_CONN_* without ever asking for the connection."""
        for name in os.environ:
            if name.startswith("AIRFLOW_CONN_"):
                _mask_connection(os.environ[name])
        self.mask_secret()

    def mask_secret(self, request: Any = None) -> None:
        if values := internals.masked_values():
            self._host.mask_secrets(values)

    def get_asset_event_by_asset(self, request: Any) -> Response:
        return self._events(request.name or request.uri, request.uri, request)

    def get_asset_event_by_asset_alias(self, request: Any) -> Response:
        return self._events(f"alias:{request.alias_name}", None, request)

    def _events(self, name: str, uri: str | None, request: Any) -> Response:
        def is_wanted(time: datetime) -> bool:
            return bool((request.after or time) <= time <= (request.before or time))

        updates: list[dict[str, Any]] = [
            {
                "id": int(derive_id(update.id)[:12], 16),
                "timestamp": update.time,
                "extra": extra_of(update),
                "asset": {"name": name, "uri": uri or name, "group": "asset"},
                "created_dagruns": [],
                "source_run_id": update.run_id,
                "partition_key": partitions.key_of(update),
            }
            for update in self._host.updates_of(name)
            if is_wanted(update.time)
        ]
        ordered = updates if request.ascending else updates[::-1]
        return Response("AssetEventsResult", {"asset_events": ordered[: request.limit]})

    def get_asset_by_name(self, request: Any) -> Response:
        return Response(
            "AssetResult", {"name": request.name, "uri": request.name, "group": "asset"}
        )

    def get_assets_by_alias(self, request: Any) -> Response:
        return Response("AssetsByAliasResult", {"assets": []})

    def validate_inlets_and_outlets(self, request: Any) -> Response:
        return Response("InactiveAssetsResult", {"inactive_assets": []})

    def get_asset_state_store_by_name(self, request: Any) -> Response:
        variables, name = self._host.variables(), _state_variable(request)
        if name not in variables:
            return Response("ErrorResponse", {"error": "ASSET_STORE_NOT_FOUND"})
        return Response("AssetStateStoreResult", {"value": variables[name]})

    def set_asset_state_store_by_name(self, request: Any) -> None:
        self._host.set_variable(_state_variable(request), json.dumps(request.value))

    def delete_asset_state_store_by_name(self, request: Any) -> None:
        self._host.set_variable(_state_variable(request), None)

    def clear_asset_state_store_by_name(self, request: Any) -> None:
        for name in self._host.variables():
            if name.startswith(_state_prefix(request)):
                self._host.set_variable(name, None)


def _connection(name: str, text: str) -> Any:
    read = Connection.from_json if text.lstrip().startswith("{") else Connection.from_uri
    return read(text.strip(), conn_id=name)


@cache
def _mask_connection(text: str) -> None:
    with suppress(Exception):  # a task that uses it gets the error
        found = _connection("unused", text)
        internals.mask({"password": found.password})
        internals.mask(json.loads(found.extra or "{}"))


def extra_of(update: Event) -> dict[str, Any]:
    if not isinstance(update.data, dict):
        return {"data": update.data}
    return {name: value for name, value in update.data.items() if name != partitions.ORIGINAL_KEY}


def _state_prefix(request: Any) -> str:
    return f"asset-state.{derive_id(request.name)}."


def _state_variable(request: Any) -> str:
    """An asset's name and a key may hold what a variable's name cannot."""
    return _state_prefix(request) + derive_id(request.key)
