"""Backing up an installation, and restoring it."""

import asyncio
import os
from collections.abc import Collection
from contextlib import aclosing
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from headrace.client.audit import action
from headrace.client.deploy.topic_starts import find_replaced
from headrace.client.http.routes import as_list
from headrace.client.verb_decorator import VerbGroup, composite
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.backups import restoring, taking
from headrace_events.backups.summary import Backup, OnProgress
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import Installation, connect
from headrace_events.processor.examination import Cause, Subject, examine_with_care
from headrace_model.errors import Unreachable, UsageError


def _ignore(stage: str, done: int, total: int) -> None:
    pass


class BackupVerbs(VerbGroup):
    @composite
    async def backup(
        self,
        file: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        on_progress: OnProgress = _ignore,
    ) -> Backup:
        """Write a consistent copy of all that the bus holds to a file. The services may run."""
        path = Path(file).expanduser()
        if self._uses_console:
            async with aclosing(self._http.backup()) as pieces:
                return await taking.receive(pieces, path, on_progress, overwrite=overwrite)
        async with connect(self._bus.settings) as installation:
            await _require_whole_state(installation)
            made = await taking.back_up(installation, path, on_progress, overwrite=overwrite)
            return await _audited(installation, "backup", made)

    @composite
    async def restore(
        self,
        file: str | os.PathLike[str],
        *,
        skip_topics: Collection[str] = (),
        on_progress: OnProgress = _ignore,
    ) -> Backup:
        """Make the installation in a backup on this client's bus, which must be empty."""
        if self._uses_console:
            raise UsageError(
                "A restore needs an empty bus, and a console always serves an installation. Run it "
                "where the new bus can be reached, with --bus in place of the console's url."
            )
        settings, path = self._bus.settings, Path(file).expanduser()
        skipped = as_list(skip_topics)
        restored = await restoring.restore(settings, path, on_progress, skipped)
        async with connect(settings) as installation, History.open(installation) as history:
            await history.catch_up(topics.DEPLOYMENTS)
            warnings = await find_replaced(installation, history.deployed(), skipped)
            return await _audited(installation, "restore", replace(restored, warnings=warnings))


async def write_backup(settings: Settings, write: taking.Write) -> Backup:
    """The console's side of `backup`."""
    async with connect(settings) as installation:
        await _require_whole_state(installation)
        made = await taking.copy(installation, write, _ignore)
        return await _audited(installation, "backup", replace(made, file="download"))


async def _require_whole_state(installation: Installation) -> None:
    """Only consumer groups and caches show that state was lost, and a backup holds neither."""

    async def look(subject: Subject) -> list[str]:
        try:
            found = await examine_with_care(installation, subject)
        except Unreachable:  # the backup is worth having without this check
            return []
        return [
            it.describe(subject.service) for it in found.obstacles if it.cause is Cause.STATE_LOST
        ]

    if lost := [*chain(*await asyncio.gather(*map(look, Subject.all_of(installation))))]:
        raise Unreachable(
            f"{' '.join(lost)} A restored copy would not know that, and would repeat work. "
            "Run `headrace doctor` first."
        )


async def _audited(installation: Installation, verb: str, backup: Backup) -> Backup:
    """A backup is worth most when the bus can no longer be written to, so it stands without."""
    if verb == "backup" and (store := installation.settings.value_store):
        warning = f"The tables in the `value_store` are not in the backup. Copy {store} too."
        backup = replace(backup, warnings=[*backup.warnings, warning])
    detail = f"as of {backup.time.isoformat(timespec='seconds')}"
    try:
        await installation.publish(action(verb, Path(backup.file).name, None, detail))
    except Unreachable as error:
        warning = f"The {verb} is whole, but is not audited. {error}"
        return replace(backup, warnings=[*backup.warnings, warning])
    return backup
