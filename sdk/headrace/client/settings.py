"""Which installation a client talks to."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from headrace_events.config.loading import MistypedSetting, load_settings, mistyped_variables
from headrace_events.config.settings import DEFAULT_BUS, Settings
from headrace_model.errors import UsageError


class ClientSettings:
    def __init__(self, **flags: str | None) -> None:
        self._flags = flags
        self._current: Settings | None = None

    @property
    def current(self) -> Settings:
        """Read once, so that a client keeps to one installation."""
        self._current = self._current or self.read()
        return self._current

    def read(
        self,
        root: Path | None = None,
        var: Mapping[str, str] | None = None,
        project: str | None = None,
    ) -> Settings:
        for warning in mistyped_variables():
            warnings.warn(warning, MistypedSetting, stacklevel=1)
        return load_settings(root, var, role="client", project=project, **self._flags)

    def adopt(self, settings: Settings, *, is_connected: bool) -> None:
        """Take a project's settings, which may name the installation to deploy to."""
        if is_connected:
            if self._current and _address(self._current) != _address(settings):
                raise UsageError(
                    f"That project's settings name {_address(settings)}, but this client is "
                    f"connected to {_address(self._current)}. Use a new client, or give this one "
                    "`bus` or `url`."
                )
            return
        # In CI, an address that was left unset would make a deploy to nowhere look like a success.
        has_login = settings.token or settings.kafka_username or settings.kafka_cert_file
        is_unset = not (settings.url or self._flags["bus"]) and settings.bus == DEFAULT_BUS
        if has_login and is_unset and not os.path.exists(DEFAULT_BUS):
            raise UsageError(
                "Credentials are set, but no console or bus to use them on. Set HEADRACE_URL or "
                f"HEADRACE_BUS. To create an installation here, pass --bus {DEFAULT_BUS}."
            )
        self._current = settings


def _address(settings: Settings) -> str:
    """The installation, without the token that a sign-in link holds."""
    if settings.url:
        return settings.url.partition("?")[0].rstrip("/")
    bus = settings.bus if "://" in settings.bus else os.path.abspath(settings.bus)
    return f"the namespace {settings.namespace!r} of {bus}"
