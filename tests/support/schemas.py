"""The Avro schemas, and the rules by which they may change."""

import hashlib
import json
from collections import defaultdict
from itertools import combinations

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker
from fastavro.schema import fingerprint, to_parsing_canonical_form

from headrace_events.codec.encoding import BATCH_SCHEMA
from headrace_events.messages import public
from headrace_events.messages.base import MESSAGE_TYPES
from tests.support.paths import CHECKOUT

FOLDER = CHECKOUT / "schemas"
PINS = CHECKOUT / "tests/schemas/released.json"
PUBLIC = {name: kind for name, kind in MESSAGE_TYPES.items() if kind.__module__ == public.__name__}


def load():
    """Each schema by its file's name, with a message's versions in order."""

    def order(file):
        name, version, _ = file.name.split(".")
        return name, int(version.removeprefix("v"))

    files = sorted(FOLDER.glob("*.avsc"), key=order)
    return {file.name: json.loads(file.read_bytes()) for file in files}


def of_messages():
    return [schema for file, schema in load().items() if file != BATCH_SCHEMA]


def versions(schemas):
    by_message = defaultdict(dict)
    for file, schema in schemas.items():
        by_message[schema["name"]][file] = schema
    return by_message


def header(schema):
    """What a record in single-object encoding starts with."""
    return bytes.fromhex("c301" + fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def pin(schema):
    """Of all but the prose. Avro's own fingerprint would miss defaults and logical types."""
    meaning = json.dumps(_without("doc", schema), sort_keys=True)
    return hashlib.sha256(meaning.encode()).hexdigest()[:16]


def violations(schemas, pins):
    for file in pins.keys() - schemas.keys():
        yield f"{file} was released, and stored records need it. Put it back."
    for file, schema in schemas.items():
        if file not in pins:
            yield f'{file} is new. Add "{file}": "{pin(schema)}" to {PINS.name}.'
        elif pins[file] != pin(schema):
            yield f"{file} was released, and has changed. Add a new version instead."
    for message, files in versions(schemas).items():
        for earlier, later in combinations(files, 2):
            both_ways = [(later, earlier), (earlier, later)]
            for reader, writer in both_ways if message in PUBLIC else both_ways[:1]:
                for cause in _unreadable(files[reader], files[writer]):
                    yield f"{reader} cannot read {writer}: {cause}"


def _unreadable(reader, writer):
    # The codec matches fields by name alone, so an alias would not save a renamed one.
    parsed = [avro.schema.parse(json.dumps(_without("aliases", each))) for each in (reader, writer)]
    verdict = ReaderWriterCompatibilityChecker().get_compatibility(*parsed)
    yield from sorted(verdict.messages)
    # Avro would read milliseconds as microseconds without complaint.
    read, written = _logical_types(reader), _logical_types(writer)
    for field in read.keys() & written.keys():
        if read[field] != written[field]:
            yield f"the logical type of {field} differs"


def _logical_types(schema):
    return {
        f"{record['name']}.{field['name']}": {
            part["logicalType"] for part in _parts(field["type"], "fields") if "logicalType" in part
        }
        for record in _parts(schema)
        for field in record.get("fields", ())
    }


def _parts(schema, not_into=None):
    if isinstance(schema, dict):
        yield schema
        schema = [value for key, value in schema.items() if key != not_into]
    if isinstance(schema, list):
        for part in schema:
            yield from _parts(part, not_into)


def _without(key, schema):
    if isinstance(schema, dict):
        return {name: _without(key, value) for name, value in schema.items() if name != key}
    return [_without(key, part) for part in schema] if isinstance(schema, list) else schema
