"""What of headrace.toml goes with a deploy: its variables, and never its credentials."""

import dataclasses
import re
from pathlib import Path

import msgspec

from headrace.bundles.archive import add_file, names_in
from headrace.bundles.selection import root_of
from headrace.loaders.project import LoadedProject
from headrace_events.config import deployed_variables
from headrace_events.config.loading import holds_password, settings_in_files
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import FILE_NAME, SERVICE_SETTINGS, Settings

_URL_PASSWORD = re.compile(r"://[^/\s:]*:[^/\s]+@")


def with_settings(loaded: LoadedProject, settings: Settings) -> LoadedProject:
    """With the variables of the files and their target. HEADRACE_VAR_* stay on this machine."""
    if errors := loaded.errors or _credential_errors(loaded, settings):
        return dataclasses.replace(loaded, errors=errors)
    variables = settings_in_files(root_of(loaded.path), settings.target).get("variables", {})
    masker = SecretStore(settings).available_masker()
    texts = {name: msgspec.json.encode(value).decode() for name, value in variables.items()}
    private = [
        name for name, text in texts.items() if masker.finds(text) or _URL_PASSWORD.search(text)
    ]
    warnings = [
        f"The variable {name!r} is not deployed, as it holds a password or a secret. Make it a "
        f"secret, or set HEADRACE_VAR_{name.upper()} on the runners."
        for name in private
    ]
    public = {name: value for name, value in variables.items() if name not in private}
    bundle = loaded.bundle
    if public:
        content = deployed_variables.encode(public)
        bundle = add_file(bundle, deployed_variables.FILE_NAME, content)
    return dataclasses.replace(loaded, bundle=bundle, warnings=loaded.warnings + warnings)


def _credential_errors(loaded: LoadedProject, settings: Settings) -> list[str]:
    """One for each file of the bundle that holds a credential, as under `include = ["*"]`."""
    keys = (settings.kafka_password_file, settings.kafka_key_file)
    private = {Path(each).expanduser().resolve() for each in keys if each}
    secrets = settings.secrets_dir and Path(settings.secrets_dir).resolve()

    def is_private(file: Path) -> bool:
        if file.name == FILE_NAME:
            return holds_password(file)
        return file.resolve() in private or file.parent.resolve() == secrets

    return [
        f"{name} holds a secret or a credential, which a deploy would store on the bus. "
        "List it in .headraceignore."
        for name in names_in(loaded.bundle)
        if is_private(loaded.root / name)
    ]


def not_deployed(root: Path, settings: Settings) -> list[str]:
    """A warning of the settings that `run` and `up` obey, but that no deploy can carry."""
    if names := [
        name for name in settings_in_files(root, settings.target) if name in SERVICE_SETTINGS
    ]:
        return [
            f"A deploy does not carry these settings of {FILE_NAME}: {', '.join(names)}. Start "
            "the services with that file and target, or give them the HEADRACE_* variables."
        ]
    return []
