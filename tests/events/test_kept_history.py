from headrace_events import topics
from headrace_events.config.settings import Settings
from headrace_events.installation import kept_history
from headrace_events.installation.installation import connect
from headrace_events.records import Partition, Record

UPDATES = Partition(topics.ASSET_UPDATES.name, 0)


async def test_a_kept_update_is_read_again_though_one_of_its_headers_has_no_value(tmp_path):
    async with connect(Settings(bus=str(tmp_path / "bus")), create=True) as installation:
        bus = installation.bus
        await bus.publish([Record(UPDATES, None, b'{"asset": "orders"}', [("trace", None)])])
        written = await bus.stored(UPDATES, 0, 1)
        await kept_history.keep(bus, written)
        await bus.trim({UPDATES: 1})
        assert [each async for each, _ in installation.read_whole(topics.ASSET_UPDATES)] == written
