import os

import pytest
from msgspec.structs import replace

from headrace_events.config.loading import load_settings
from headrace_events.installation.blobs import Blobs
from headrace_events.installation.installation import connect
from headrace_model.errors import BadValue
from tests.support import counting
from tests.support.buses import long_on_kafka

pytestmark = long_on_kafka


@pytest.fixture
async def bus(bus_address, namespace):
    settings = load_settings(None, bus=bus_address, namespace=namespace, partitions=1)
    async with connect(settings, create=True) as installation:
        yield installation.bus


async def test_fetching_a_blob_reads_none_of_its_neighbours(bus):
    values = [os.urandom(size) for size in (0, *[100_000] * 30, 2_000_000, 5)]
    blobs = [await Blobs(bus, 1).put(each) for each in values]
    with counting.reads() as reads:
        assert [await Blobs(bus, 1).get(each) for each in blobs] == values
    assert reads.bytes["blobs"] < 1.01 * sum(map(len, values))


async def test_a_blob_is_found_after_the_offset_that_it_names_or_is_called_missing(bus):
    value = os.urandom(900_000)
    _, blob = [await Blobs(bus, 1).put(each) for each in (b"first", value)]
    assert await Blobs(bus, 1).get(replace(blob, offset=0)) == value
    with pytest.raises(BadValue, match="is missing from the blobs topic"):
        await Blobs(bus, 1).get(replace(blob, offset=blob.offset + 1))
