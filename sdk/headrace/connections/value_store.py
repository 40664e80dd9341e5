"""The folder or URL that holds tables too large for the bus, by run. Everything here blocks."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from headrace.connections.file_systems import Connection, options_in
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_model.errors import UsageError

_OPTIONS = "value_store"  # a secret


class StoreFailed(UsageError):
    """Another attempt may succeed."""


class ValueStore:
    def __init__(self, settings: Settings) -> None:
        assert settings.value_store
        self._root = settings.value_store.rstrip("/")
        self._namespace = settings.namespace
        self._secrets = SecretStore(settings)

    def put(self, file: Path, run_id: str) -> str:
        """Gives its name, which is new each time, so no one reads a file that is being written.

        The name has the namespace, so that it still holds after a restore into another.
        """
        folder = f"{self._namespace}/{run_id}"
        name = f"{folder}/{secrets.token_hex(16)}.arrow"
        with self._connection("written") as remote:
            if remote:
                remote.system.makedirs(f"{remote.path}/{folder}", exist_ok=True)
                remote.system.put_file(str(file), f"{remote.path}/{name}")
                return name
            (target := Path(self._root, name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file, target)
            for path in (target, target.parent, target.parent.parent):  # before the bus says so
                with _opened(path) as descriptor:
                    os.fsync(descriptor)
        return name

    def fetch(self, name: str, copy: Path) -> Path:
        """A local file with the table: `copy`, unless the store is a folder."""
        with self._connection("read") as remote:
            try:
                if not remote:
                    return Path(self._root, name).resolve(strict=True)
                remote.system.get_file(f"{remote.path}/{name}", str(copy))
            except FileNotFoundError:
                raise UsageError(
                    f"The table {name} is not in {self._root}. All runners need the same "
                    "`value_store`, and a table goes when its run is pruned."
                ) from None
        return copy

    def runs(self) -> list[str]:
        with self._connection("listed") as remote, suppress(FileNotFoundError):
            if not remote:
                return os.listdir(Path(self._root, self._namespace))
            paths = remote.system.ls(f"{remote.path}/{self._namespace}", detail=False)
            return [path.rstrip("/").rpartition("/")[2] for path in paths]
        return []

    def delete(self, run_ids: list[str]) -> int:
        """Gives the size of their tables."""
        size = 0
        with self._connection("pruned") as remote:
            for name in (f"{self._namespace}/{run_id}" for run_id in run_ids):
                with suppress(FileNotFoundError):  # someone else is pruning too
                    if remote:
                        size += remote.system.du(folder := f"{remote.path}/{name}")
                        remote.system.rm(folder, recursive=True)
                    else:
                        size += sum(it.stat().st_size for it in Path(self._root, name).iterdir())
                        shutil.rmtree(Path(self._root, name))
        return size

    @contextmanager
    def _connection(self, verb: str) -> Iterator[Connection | None]:
        """A folder needs none, and so no fsspec."""
        try:
            if "://" not in self._root:
                yield None
                return
            secret = _OPTIONS if _OPTIONS in self._secrets.all() else None
            with closing(Connection(self._root, options_in(secret, self._secrets.get))) as remote:
                yield remote
        except UsageError:
            raise
        except Exception as error:  # each file system has errors of its own
            message = f"The `value_store` {self._root} cannot be {verb}: {error}"
            raise StoreFailed(self._secrets.mask_message(message)) from None


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
