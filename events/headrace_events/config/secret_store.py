"""Secrets are read by the process that uses them, and never reach the bus."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from headrace_events.config.masking import MASK, URL_LOGIN, Masker
from headrace_events.config.oidc import CLIENT_SECRET
from headrace_events.config.settings import Settings
from headrace_model.errors import UsageError, suggest

ENVIRONMENT_PREFIX = "HEADRACE_SECRET_"
_RAW_PREFIX = ENVIRONMENT_PREFIX.encode()
_masker_of = lru_cache(maxsize=4)(Masker)


def environment_for_user_code() -> dict[str, str]:
    """This process's, without secrets, our own credentials or the way to either."""
    withheld = ("HEADRACE_SECRET", "HEADRACE_KAFKA_", "HEADRACE_TOKEN", "HEADRACE_URL")
    return {name: value for name, value in os.environ.items() if not name.startswith(withheld)}


class SecretStore:
    """HEADRACE_SECRET_NAME, or else the file `name` in the secrets folder. Case is ignored."""

    def __init__(self, settings: Settings) -> None:
        self._folder = Path(settings.secrets_dir) if settings.secrets_dir else None
        # The bus's credentials may be mounted in the same folder, and tasks must not get them.
        bus_credentials = (settings.kafka_password_file, settings.kafka_key_file)
        self._withheld = [Path(file).expanduser() for file in bus_credentials if file]

    def all(self) -> dict[str, str]:
        """Read anew each time, so that a rotated secret needs no restart."""
        return {key_of(name): value for name, value in self._files().items()} | _from_environment()

    def values(self) -> frozenset[str]:
        """All that must be masked, which includes a file that another secret overrides."""
        return frozenset((*self._files().values(), *_from_environment().values()))

    def _files(self) -> dict[str, str]:
        if self._folder is None:
            return {}
        withheld = {file.resolve() for file in self._withheld}
        try:
            return {
                file.name: file.read_text("utf-8-sig", "surrogateescape").rstrip("\r\n")
                for file in self._folder.iterdir()
                if file.is_file() and not file.name.startswith(".")
                if not withheld or file.resolve() not in withheld
            }
        except OSError as error:
            raise UsageError(
                f"Cannot read the secrets at {error.filename}: {error.strerror}."
            ) from None

    def masker(self) -> Masker:
        return _masker_of(self.values())

    def available_values(self) -> frozenset[str]:
        """For a process that is no runner, and so may have few of the secrets or none."""
        try:
            return self.values()
        except UsageError:  # the folder is only on the runners
            return frozenset(_from_environment().values())

    def available_masker(self) -> Masker:
        return _masker_of(self.available_values())

    def mask_message(self, message: str) -> str:
        return URL_LOGIN.sub(f"{MASK}@", self.available_masker().mask(message))

    def get(self, name: str) -> str:
        """For a name that a workflow gives."""
        if key_of(name) == CLIENT_SECRET:
            raise UsageError(
                f"The secret {CLIENT_SECRET!r} is only for the console's single sign-on. "
                "Give a workflow's own secret another name."
            )
        alike = {file: text for file, text in self._files().items() if key_of(file) == key_of(name)}
        if len(set(alike.values())) > 1 and key_of(name) not in _from_environment():
            raise UsageError(
                f"The files {' and '.join(sorted(alike))} in {self._folder} are the same secret, "
                "as names ignore case and punctuation, but differ. Remove or rename one."
            )
        secrets = self.all()
        if key_of(name) not in secrets:
            raise UsageError(
                f"The secret {name!r} is not set here. "
                f"Set {ENVIRONMENT_PREFIX}{key_of(name).upper()}, "
                f"or put a file {name!r} in the folder that HEADRACE_SECRETS_DIR names. "
                + (suggest(key_of(name), secrets) if secrets else "")
            )
        return secrets[key_of(name)]


def _from_environment() -> dict[str, str]:
    # Each attempt calls this, and decoding every name would add 2% to a short task.
    names: Iterable[bytes] = os.environ._data  # type: ignore[attr-defined]  # noqa: SLF001
    if _RAW_PREFIX not in b" ".join(names):
        return {}
    ours = [os.fsdecode(name) for name in list(names) if name.startswith(_RAW_PREFIX)]
    return {key_of(name.removeprefix(ENVIRONMENT_PREFIX)): os.environ[name] for name in ours}


def key_of(name: str) -> str:
    return re.sub(r"\W", "_", name).lower()
