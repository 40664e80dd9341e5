"""A secret is refused wherever in a typed value it is."""

from pathlib import Path

import pytest

from headrace import context, task, testing, workflow
from tests.sdk.values.records import Download


@pytest.mark.parametrize("where", ["field", "bytes", "cell", "category", "nested", "name"])
def test_a_secret_is_found_inside_a_typed_value(where):
    import pyarrow as pa

    @task
    def leak():
        secret = context().secret("key")
        return {
            "field": Download(Path("/in", secret)),
            "bytes": b"x" + secret.encode(),
            "cell": pa.table({"a": ["x"] * 70_000 + [f"is {secret}"]}),
            "category": pa.table({"a": pa.array(["x"] * 9 + [secret]).dictionary_encode()}),
            "nested": pa.table({"a": [None] * 9 + [{"b": [secret.encode()]}]}),
            "name": pa.table({"x" * 99 + secret: [1]}),
        }[where]

    result = testing.run(workflow(lambda: leak(), name="typed"), secrets={"key": "hunter2-xyz"})
    assert "holds a secret" in result.tasks["leak"].error
