"""The environments on one machine, shared by all its runners and commands.

Each is a folder named after its requirements. Its users hold a shared lock on NAME.use, and its
builder also locks NAME.build. A marker file is written last, so a killed build is redone.
"""

import asyncio
import fcntl
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from headrace.environments.installer import BuildFailed, Installer, own_packages
from headrace.environments.requirements import (
    CONSTRAINTS,
    REQUIREMENTS,
    UNLESS_MET,
    RequirementFiles,
)
from headrace_events.config.secret_store import environment_for_user_code
from headrace_events.config.settings import Settings
from headrace_events.messages.payloads import digest_of
from headrace_events.system.file_locks import try_lock
from headrace_model.names import derive_id

KEPT = 8
_BUILD_MINUTES = 30
_LOCK_POLL_SECONDS = 0.1
_DOWNLOADS_SECONDS = 30 * 86400
_MARKER = "complete"


@dataclass(frozen=True)
class Environment:
    """Where user code runs. With no folder, it is that of Headrace itself."""

    folder: Path | None = None

    @property
    def python(self) -> str:
        return str(self.folder / "bin/python") if self.folder else sys.executable

    @property
    def is_complete(self) -> bool:
        return self.folder is None or (self.folder.parent / _MARKER).exists()

    def variables(self) -> dict[str, str]:
        # So that a set has the same order where a workflow is deployed and in every worker.
        variables = environment_for_user_code() | {"PYTHONHASHSEED": "0"}
        if self.folder:
            path = f"{self.folder / 'bin'}{os.pathsep}{variables.get('PATH', os.defpath)}"
            variables |= {"PATH": path, "VIRTUAL_ENV": str(self.folder)}
        return variables


OWN_ENVIRONMENT = Environment()


def store_folder(settings: Settings) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headrace")
    return Path(os.path.expanduser(Path(settings.cache_dir or default, "environments"))).resolve()


class EnvironmentStore:
    def __init__(self, settings: Settings) -> None:
        self._root = store_folder(settings)

    async def pin(self, requirements: RequirementFiles) -> RequirementFiles:
        if (met := await asyncio.to_thread(_met_here, requirements)) is not None:
            # For the runners that lack them. A local version, as in 2.1+cpu, is on no index.
            pins = (f"{name}=={it.partition('+')[0]}\n" for name, it in sorted(met.items()))
            return requirements | {CONSTRAINTS: "".join(pins).encode()}
        async with self._reporting_failures():
            return await Installer(requirements, self._root, self._downloads()).pin()

    async def locked_in(self, project: Path) -> list[str]:
        async with self._reporting_failures():
            exported = await Installer({}, self._root, self._downloads()).export(project)
        return exported.splitlines()

    @asynccontextmanager
    async def using(
        self, requirements: RequirementFiles, on_build: Callable[[], object] = lambda: None
    ) -> AsyncIterator[Environment]:
        """Built if need be, and safe from eviction until the block ends."""
        if await asyncio.to_thread(_met_here, requirements) is not None:
            yield OWN_ENVIRONMENT
            return
        contents = [(name, digest_of(content)) for name, content in sorted(requirements.items())]
        home = self._root / derive_id(sys.version, sys.executable, own_packages(), contents)
        environment = Environment(home / "venv")
        with ExitStack() as held:
            async with self._reporting_failures():
                use = await _lock(home.with_suffix(".use"), fcntl.LOCK_SH, held)
                os.utime(use)
                if not environment.is_complete:
                    await self._build(requirements, home, use, on_build)
            yield environment

    async def _build(
        self, requirements: RequirementFiles, home: Path, use: int, on_build: Callable[[], object]
    ) -> None:
        with ExitStack() as held:
            build = await _lock(home.with_suffix(".build"), fcntl.LOCK_EX, held)
            if (home / _MARKER).exists():
                return
            on_build()
            await asyncio.to_thread(shutil.rmtree, home, ignore_errors=True)
            await asyncio.to_thread(self._evict)
            home.mkdir()
            installer = Installer(requirements, home, self._downloads())
            await installer.install(home / "venv", (use, build))
            await asyncio.to_thread(os.sync)  # or a power cut could keep the marker, not the files
            (home / _MARKER).touch()

    def _evict(self) -> None:
        """All but those used last, and what failed builds left. Never one that is in use."""
        used_at = {}
        for lock in self._root.glob("*.use"):
            with suppress(FileNotFoundError):
                used_at[lock.with_suffix("")] = lock.stat().st_mtime
        complete = [home for home in used_at if (home / _MARKER).exists()]
        kept = sorted(complete, key=used_at.__getitem__, reverse=True)[: KEPT - 1]
        for home in used_at.keys() - kept:
            with ExitStack() as held:
                if try_lock(home.with_suffix(".use"), held):
                    (home / _MARKER).unlink(missing_ok=True)
                    shutil.rmtree(home, ignore_errors=True)
                    for suffix in (".build", ".use"):
                        home.with_suffix(suffix).unlink(missing_ok=True)
        for downloads in set(self._root.glob("uv-*")) - {self._downloads(), self._downloads(1)}:
            shutil.rmtree(downloads, ignore_errors=True)

    def _downloads(self, months_ago: int = 0) -> Path:
        """uv's cache only grows, so each month has its own."""
        return self._root / f"uv-{int(time.time() // _DOWNLOADS_SECONDS) - months_ago}"

    @asynccontextmanager
    async def _reporting_failures(self) -> AsyncIterator[None]:
        try:
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            async with asyncio.timeout(_BUILD_MINUTES * 60):
                yield
        except TimeoutError:
            raise BuildFailed(
                f"Installing the project's requirements took over {_BUILD_MINUTES} minutes."
            ) from None
        except OSError as error:
            raise BuildFailed(
                f"Cannot keep an environment in {self._root}: {error}. Set HEADRACE_CACHE_DIR."
            ) from None


def _met_here(requirements: RequirementFiles) -> dict[str, str] | None:
    """The installed versions, if those will do."""
    if UNLESS_MET not in requirements:
        return None
    from headrace.environments.installed import installed_versions

    return installed_versions(requirements[REQUIREMENTS].decode().splitlines())


async def _lock(path: Path, kind: int, held: ExitStack) -> int:
    """Wait for the lock, and hold it until `held` closes. Returns its file descriptor."""
    while True:
        with ExitStack() as attempt, suppress(BlockingIOError):
            file = attempt.enter_context(path.open("ab"))
            fcntl.flock(file, kind | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:  # or it was evicted after we opened it
                # Closing would not do: a daemon that a build started may share the lock.
                attempt.callback(fcntl.flock, file, fcntl.LOCK_UN)
                held.push(attempt.pop_all())
                return file.fileno()
        await asyncio.sleep(_LOCK_POLL_SECONDS)
