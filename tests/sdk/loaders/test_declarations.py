"""An asset that several files of a project name."""

from headrace.loaders.project import load_project
from headrace_events.config.settings import Settings

READER = """
from headrace import Asset, empty, workflow

@workflow(on=Asset("clicks"{options}))
def reader():
    empty()
"""
WRITER = """
from headrace import Asset, empty, workflow

clicks = Asset("clicks", period="hour", timezone="Europe/Paris")
emitted = Asset("emitted", period="day", timezone="Asia/Tokyo")

@workflow
def writer():
    empty(outlets=["clicks"])
"""


async def load(folder, options):
    (folder / "a.py").write_text(READER.format(options=options))
    (folder / "b.py").write_text(WRITER)
    return await load_project(folder, Settings())


async def test_declarations_add_up_and_hold_wherever_the_asset_is_named(tmp_path):
    reader, writer = (each.trigger for each in (await load(tmp_path, ', max_age="2h"')).workflows)
    declared = "Asset('clicks', period='hour', timezone='Europe/Paris', max_age='2h')"
    assert list(map(str, reader.assets)) == list(map(str, writer.assets)) == [declared]
    assert [each.name for each in writer.other_assets] == ["emitted"]
    assert writer.timezone == "Europe/Paris"


async def test_a_conflict_is_refused_with_both_places(tmp_path):
    [error] = (await load(tmp_path, ', period="hour"')).errors
    assert "timezone='UTC') in a.py:4" in error
    assert "timezone='Europe/Paris') in b.py:4" in error


def test_emit_knows_the_period_of_an_asset_that_another_file_declares(site):
    site.write("other.py", WRITER)
    site.up("""
        @task
        def send(partition): context().emit("emitted", partition=partition or None)

        @workflow
        def sender(partition: str = ""): send(partition)
    """)
    run = site.client.start("sender", {"partition": "soon"}, wait=True)
    assert "'soon' is not a day" in run.tasks["send"].error
    site.client.start("sender", at="2025-11-05T20:00Z", wait=True)
    assert [it.state for it in site.client.partitions("emitted", "2025-11-06", "2025-11-06")] == [
        "present"
    ]
