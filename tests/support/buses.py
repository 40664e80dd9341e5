"""Which buses a test runs on."""

import pytest

long_on_kafka = pytest.mark.parametrize(
    "bus_address", ["embedded", pytest.param("kafka", marks=pytest.mark.long)], indirect=True
)
