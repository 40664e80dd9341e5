"""Deploys a path for `up`, and again whenever its code changes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog
from msgspec.structs import asdict, replace

from headrace.bundles.selection import root_of, select_files
from headrace.client.deploy.draft import Draft, record_failure
from headrace.client.deploy.shipped_settings import with_settings
from headrace.client.deploy.submissions import source_of
from headrace.databricks.job_files import job_files
from headrace.environments.pyproject import LOCK, PYPROJECT
from headrace.environments.requirements import files_read_for
from headrace.history.local_copy import History
from headrace.loaders.project import LoadedProject, load_project
from headrace_events import topics
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import FILE_NAME, PROJECT_SETTINGS, Settings
from headrace_events.installation.installation import Installation
from headrace_model.errors import HeadraceError, Unreachable

# Polled, not watched: a recursive watch would also fire on every commit of a bus in that folder.
_POLL_SECONDS = 0.5
_RETRY_SECONDS = 2
_MAX_CPU_FRACTION = 0.005


class Redeployer:
    def __init__(self, path: Path, read_settings: Callable[[], Settings]) -> None:
        self._path = path
        self._read_settings = read_settings
        self._settings = self._at_start = read_settings()
        # A bus in a folder is this user's own, where what was deployed from this path is this
        # project. On a shared one, it may be another's that a container has at the same path.
        self._is_same_project = "://" not in self._settings.bus
        self._watched: frozenset[Path] = frozenset()
        self._named: frozenset[Path] = frozenset()
        self._stats: dict[Path, tuple[int, int]] = {}
        self._log = structlog.get_logger()

    async def load(self) -> LoadedProject:
        began, self._stats = time.time_ns(), await asyncio.to_thread(self._stat_files)
        self._settings = self._read_settings()
        loaded = await load_project(self._path, self._settings, self._watched, keep_going=True)
        if loaded.named != self._named:
            gone, self._named = self._named - loaded.named, loaded.named
            now = await asyncio.to_thread(self._stat_files)
            # A file that this load was the first to name counts as loaded only if it is older.
            stats = {file: now[file] for file in now.keys() & loaded.named if now[file][0] < began}
            kept = {file: at for file, at in self._stats.items() if file in now or file not in gone}
            self._stats = stats | kept
        loaded = with_settings(loaded, self._settings)
        loaded.require_workflows()
        self._watched = loaded.watched
        return loaded

    async def deploy(
        self, loaded: LoadedProject, installation: Installation, history: History
    ) -> None:
        await history.catch_up(topics.DEPLOYMENTS)
        source = source_of(loaded.path, self._settings.project)
        draft = await Draft.replacing(loaded, source, history, self._is_same_project)
        result = await draft.publish(installation, history)
        self._is_same_project = True
        self._pass_settings_to(installation)
        changes = {name: getattr(result, name) for name in ("added", "changed", "removed")}
        if changes := {name: workflows for name, workflows in changes.items() if workflows}:
            self._log.info("deployed", project=result.project, **changes)
            for warning in result.warnings:
                self._log.warning(warning)
        if result.errors:
            self._log.error(
                "broken files are not deployed; their workflows stay as they were",
                error="\n".join(result.errors),
                kept=result.kept,
            )

    def _pass_settings_to(self, installation: Installation) -> None:
        """The runner's own variables beat the deployed ones, so they must follow the file too."""
        installation.settings = replace(installation.settings, variables=self._settings.variables)
        now, before = asdict(self._settings), asdict(self._at_start)
        followed = (*PROJECT_SETTINGS, "variables")
        if stale := [name for name in now if now[name] != before[name] and name not in followed]:
            self._log.warning("restart to apply the changed settings", settings=stale)

    async def follow(self, installation: Installation, history: History) -> None:
        while True:
            has_changed, spent = await asyncio.to_thread(self._look_for_changes)
            if not has_changed:
                await asyncio.sleep(max(_POLL_SECONDS, spent / _MAX_CPU_FRACTION))
                continue
            try:
                await self.deploy(await self.load(), installation, history)
            except Exception as error:  # whatever is in the folder, what is running goes on
                problem = SecretStore(self._settings).mask_message(str(error))
                self._log.error("not deployed; the last deploy stays", error=problem)
                if isinstance(error, Unreachable):
                    self._stats = {}
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    with suppress(HeadraceError):
                        source = source_of(self._path.resolve(), self._settings.project)
                        await record_failure(installation, history, source, problem)

    def _look_for_changes(self) -> tuple[bool, float]:
        """With the CPU time that it took, which a busy machine does not stretch."""
        began = time.thread_time()
        return self._stat_files() != self._stats, time.thread_time() - began

    def _stat_files(self) -> dict[Path, tuple[int, int]]:
        root = root_of(self._path)
        try:
            files = select_files(self._path, self._settings.include, self._watched)
            files += (*self._named, *job_files(self._path.resolve(), self._watched))
            files += files_read_for(root, self._settings.requirements or ())
            files += (Path(PYPROJECT), Path(LOCK))
            files += (Path(FILE_NAME), Path(FILE_NAME).absolute())  # beside the code, and here
            found = [file for file in files if (root / file).exists()]
            return {file: ((s := (root / file).stat()).st_mtime_ns, s.st_size) for file in found}
        except OSError:  # caught in the middle of a save
            return self._stats
        except HeadraceError:  # loading will say what is wrong
            return {}
