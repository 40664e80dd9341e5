"""Databricks jobs, loaded in the test's own process."""

import os
from collections.abc import Mapping
from pathlib import Path

from headrace.bundles.selection import is_outside, root_of
from headrace.databricks import job_files
from headrace_events.config.loading import load_settings
from headrace_model.errors import DefinitionError
from headrace_testing.project import Loaded


def load_jobs(
    path: str | os.PathLike[str], target: str | None = None, var: Mapping[str, str] | None = None
) -> dict[str, Loaded]:
    """The jobs of a bundle, file or folder, by name, to give to `run`. Errors are raised."""
    place, by_name = Path(path).resolve(strict=True), dict[str, Loaded]()
    root = root_of(place)
    loaded = job_files.load_jobs(place, load_settings(root, var, target=target))
    if loaded.errors:
        raise DefinitionError("\n".join(loaded.errors))
    if outside := sorted(filter(is_outside, loaded.files.shipped)):
        raise DefinitionError(f"{outside[0]} is outside {root}. Give a folder that holds it too.")
    by_name |= {spec.name: Loaded(spec, root, by_name) for spec in loaded.workflows}
    return by_name
