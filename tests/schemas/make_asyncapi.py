"""Write schemas/asyncapi.yaml: `.venv/bin/python -m tests.schemas.make_asyncapi`."""

import tomllib

import yaml

from headrace_events.messages.public import AssetUpdate
from tests.support import schemas

FILE = schemas.FOLDER / "asyncapi.yaml"
HEADING = "# Generated from the .avsc files by `python -m tests.schemas.make_asyncapi`.\n"
# With `status_format = "json"` these are JSON too. Asset updates may always be.
ALSO_JSON = ("AssetUpdate", "RunStatus", "TaskStatus", "Alert")
DESCRIPTION = (
    "The topics that other programs may use, as Headrace sees them: it receives asset updates and "
    "sends the rest. Read with isolation.level=read_committed. Avro records are in single-object "
    "encoding. Status and alerts can be sent in Confluent's framing"
    ", and asset updates may use it."
)
_JSON_TYPES = {"string": "string", "long": "integer", "boolean": "boolean", "null": "null"}


def render():
    return HEADING + yaml.safe_dump(document(), sort_keys=False, width=100)


def document():
    project = tomllib.loads((schemas.FOLDER.parent / "pyproject.toml").read_text())["project"]
    versions = schemas.versions(schemas.load())
    channels, operations, messages = {}, {}, {}
    for name, kind in schemas.PUBLIC.items():
        topic, newest = kind.topic.name, [*versions[name].values()][-1]
        own = {
            f"{name}.{file.split('.')[1]}": _avro_message(schema)
            for file, schema in versions[name].items()
        }
        if name in ALSO_JSON:
            own[f"{name}.json"] = _json_message(kind, newest)
        messages |= own
        channels[topic] = {
            "address": "{namespace}." + topic,
            "description": newest["doc"].partition(" Topic:")[0],
            "parameters": {"namespace": _reference("components/parameters/namespace")},
            "messages": {each: _reference(f"components/messages/{each}") for each in own},
        }
        for action in ("receive", "send") if kind is AssetUpdate else ("send",):
            operations[action + name] = {
                "action": action,
                "channel": _reference(f"channels/{topic}"),
            }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Headrace", "version": project["version"], "description": DESCRIPTION},
        "servers": {"local": {"host": "127.0.0.1:9092", "protocol": "kafka"}},
        "channels": channels,
        "operations": operations,
        "components": {
            "parameters": {
                "namespace": {"description": "The `namespace` setting.", "default": "headrace"}
            },
            "schemas": {"CloudEventsHeaders": _headers()},
            "messages": messages,
        },
    }


def _reference(path):
    return {"$ref": f"#/{path}"}


def _headers():
    meanings = {
        "content-type": "application/avro or application/json.",
        "ce_specversion": "1.0",
        "ce_type": "`headrace.` and the message's name.",
        "ce_source": "`/headrace/` and the namespace.",
        "ce_id": "The event's id.",
        "ce_time": "When it happened, by RFC 3339.",
    }
    return {
        "type": "object",
        "description": "CloudEvents in binary mode. Headrace sets them, and requires none.",
        "properties": {
            name: {"type": "string", "description": meaning} for name, meaning in meanings.items()
        },
    }


def _message(schema, content_type, summary, payload):
    return {
        "name": schema["name"],
        "summary": summary,
        "contentType": content_type,
        "headers": _reference("components/schemas/CloudEventsHeaders"),
        "payload": payload,
    }


def _avro_message(schema):
    payload = {"schemaFormat": "application/vnd.apache.avro;version=1.9.0", "schema": schema}
    summary = f"Avro, after the ten bytes {schemas.header(schema).hex()}."
    return _message(schema, "application/avro", summary, payload)


def _json_message(kind, schema):
    payload = _json_schema(schema, {})
    for name in kind.json_fields:
        payload["properties"][name] = {"description": "The JSON itself, where Avro has its text."}
    summary = "One JSON object." if kind is AssetUpdate else 'With `status_format = "json"`.'
    return _message(schema, "application/json", summary, payload)


def _json_schema(avro, named):
    match avro:
        case {"type": "record", "name": name, "fields": fields}:
            named[name] = avro
            properties = {
                field["name"]: _json_schema(field["type"], named)
                | ({"description": field["doc"]} if "doc" in field else {})
                for field in fields
            }
            required = [field["name"] for field in fields if "default" not in field]
            return {"type": "object", "required": required, "properties": properties}
        case {"type": "enum", "symbols": symbols}:
            return {"type": "string", "enum": list(symbols)}
        case {"type": "array", "items": items}:
            return {"type": "array", "items": _json_schema(items, named)}
        case {"logicalType": "timestamp-micros"}:
            return {"type": "string", "format": "date-time"}
        case list():
            return {"oneOf": [_json_schema(each, named) for each in avro]}
    return _json_schema(named[avro], named) if avro in named else {"type": _JSON_TYPES[avro]}


if __name__ == "__main__":
    FILE.write_text(render())
