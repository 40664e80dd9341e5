"""What a backup and a restore refuse, and that they then change nothing."""

import stat
from pathlib import Path

import pytest

from headrace_events import topics
from headrace_events.backups import taking
from headrace_events.bus import open_bus
from headrace_events.installation import identity
from headrace_events.installation.installation import connect
from headrace_events.messages.storage import InstallationCreated, RestoreBegun
from headrace_events.records import Partition, Record
from headrace_model.errors import BadValue, NewerFormat, Unreachable, UsageError
from tests.support.backups import back_up, contents, restore

RECORD = Record(Partition("asset-updates", 0), b"orders", b'{"asset": "orders"}')


@pytest.fixture
async def source(new_bus, file):
    async with connect(settings := new_bus(), create=True) as installation:
        await installation.bus.publish([RECORD])
    await back_up(settings, file)
    return settings


async def test_a_backup_that_is_cut_short_or_changed_anywhere_is_refused(source, new_bus, file):
    whole, target = file.read_bytes(), new_bus()
    places = sorted({*range(40), *range(0, len(whole), 23), *range(len(whole) - 40, len(whole))})
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places if at > 16]
    for damaged in (*(whole[:at] for at in places), *flipped, whole + b"\n"):
        file.write_bytes(damaged)
        with pytest.raises(BadValue, match="is cut short or damaged"):
            await restore(target, file)
    assert not Path(target.bus).exists()


async def test_what_is_no_backup_is_named(source, new_bus, file):
    for path, message in (
        (Path(source.bus, "bus.sqlite"), "is not a file that `headrace backup` wrote"),
        (Path(source.bus), "is not a plain file"),
        (file.with_name("tuesday"), "No such file"),
    ):
        with pytest.raises(UsageError, match=message):
            await restore(new_bus(), path)


async def test_a_newer_backup_needs_a_newer_version(source, new_bus, file, monkeypatch):
    file.write_bytes(file.read_bytes().replace(b"backup\n\0\1", b"backup\n\0\2"))
    with pytest.raises(NewerFormat, match="version 2"):
        await restore(new_bus(), file)
    monkeypatch.setattr(taking, "STORAGE_FORMAT", taking.STORAGE_FORMAT + 1)
    await back_up(source, file, overwrite=True)
    with pytest.raises(NewerFormat, match="newer Headrace"):
        await restore(new_bus(), file)


async def test_the_file_is_private_and_replaces_only_a_backup_when_asked(source, file):
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    first = file.read_bytes()
    with pytest.raises(UsageError, match="--overwrite"):
        await back_up(source, file)
    assert file.read_bytes() == first
    await back_up(source, file, overwrite=True)
    assert file.read_bytes() != first
    for other in (Path(source.bus, "bus.sqlite"), file.parent):
        with pytest.raises(UsageError, match="is not a backup file"):
            await back_up(source, other, overwrite=True)
    with pytest.raises(UsageError, match="Cannot write a backup in"):
        await back_up(source, file.with_name("absent") / "file")


async def test_a_file_that_appears_during_the_backup_is_kept(source, file):
    other = file.with_name("tuesday")
    with pytest.raises(UsageError, match="exists"):
        await back_up(source, other, lambda *progress: other.write_text("notes"))
    assert other.read_text() == "notes"


async def test_an_interrupted_backup_leaves_the_earlier_one_and_nothing_else(source, file):
    earlier = file.read_bytes()

    def interrupt(*progress):
        (partial,) = set(file.parent.iterdir()) - {file}  # all that a kill would leave
        assert (partial.suffix, stat.S_IMODE(partial.stat().st_mode)) == (".partial", 0o600)
        raise OSError(28, "No space left on device")

    with pytest.raises(UsageError, match="No space left"):
        await back_up(source, file, interrupt, overwrite=True)
    assert ([*file.parent.iterdir()], file.read_bytes()) == ([file], earlier)


async def test_an_installation_is_not_restored_over(source, file):
    before = await contents(source)
    with pytest.raises(UsageError, match="needs an empty bus"):
        await restore(source, file)
    assert await contents(source) == before


@pytest.mark.parametrize("kind", ["embedded", pytest.param("kafka", marks=pytest.mark.integration)])
async def test_topics_made_beforehand_must_be_unused_and_fit(kind, source, new_bus, file):
    for partitions, records, refusal in (
        (1, [RECORD], "written to"),
        (2, [], "2 par"),
        (1, [], ""),
    ):
        target = new_bus(kind)
        async with open_bus(target.bus, target.namespace, create=True) as bus:
            await bus.create([topics.ASSET_UPDATES], partitions)
            await bus.publish(records)
            if refusal:
                with pytest.raises(UsageError, match=refusal):
                    await restore(target, file)
                assert await bus.layout() == {"asset-updates": partitions}
    await restore(target, file)
    assert await contents(target) == await contents(source)


async def test_settings_that_cannot_be_met_are_refused(source, new_bus, file):
    with pytest.raises(UsageError, match="has 1, and a restore keeps them"):
        await restore(new_bus(partitions=4), file)
    with pytest.raises(UsageError, match="no local topic 'orders'"):
        await restore(new_bus(), file, skip_topics=["orders"])


async def test_one_restore_runs_at_a_time(source, new_bus, file):
    target = new_bus()
    async with open_bus(target.bus, target.namespace, create=True) as bus, bus.loader():
        with pytest.raises(Unreachable, match="Another process is restoring"):
            await restore(target, file)


async def test_only_the_latest_restore_can_give_the_bus_its_identity(new_bus):
    target = new_bus()
    async with open_bus(target.bus, target.namespace, create=True) as bus:
        await bus.create([topics.INSTALLATION], 1)
        latest, its_own = RestoreBegun("b", ()), InstallationCreated("b", 1, 1)
        for each in (RestoreBegun("a", ()), latest, InstallationCreated("a", 1, 1)):
            await identity.write(bus, each)
        assert await identity.read(bus) == latest
        await identity.write(bus, its_own)
        assert await identity.read(bus) == its_own
