"""Finds and loads a project's job files. The loader is imported only if there are any."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from headrace.bundles.selection import is_document, root_of, select_documents
from headrace.databricks.loaded_jobs import LoadedJobs
from headrace.sources.files.watched_folders import watched_folders
from headrace_events.config.databricks import BUNDLE_NAMES, holds_bundle
from headrace_events.config.settings import Settings
from headrace_model import limits
from headrace_model.errors import DefinitionError, listed
from headrace_model.spec import Workflow

_JOB_MARKER = re.compile(rb"""\btask_key["']?\s*:""")
_RESOURCE_MARKERS = [re.compile(rb"""\b%b["']?\s*:""" % key) for key in (b"resources", b"jobs")]
_SEARCHED_BYTES = limits.MIB
_LEFT_OUT = (
    "These are taken to be meant for Databricks itself, as the project has workflows in Python. "
    "To load them too, add a line `[databricks]` at the end of headrace.toml: {}."
)


def load_jobs(
    path: Path, settings: Settings, watched: Collection[Path] = (), others: Sequence[Workflow] = ()
) -> LoadedJobs:
    """`others` are the project's other workflows, which jobs may run."""
    files, left_out = job_files(path, watched), list[Path]()
    if others and not settings.databricks.is_given:
        left_out = _meant_for_databricks(path, files)
    loaded = LoadedJobs()
    if wanted := [file for file in files if file not in left_out]:
        from headrace.databricks.loader import Loader

        loaded = Loader(path, settings, others).load(wanted)
    # What lands in a watched folder is data, whatever it looks like.
    folders = watched_folders(loaded.workflows)
    if folders and job_files(path, {*watched, *folders}) != files:
        return load_jobs(path, settings, {*watched, *folders}, others)
    if left_out:
        names = listed(list(map(str, left_out)), 8)
        loaded.warnings.append(f"{left_out[0]}: {_LEFT_OUT.format(names)}")
    return loaded


def has_own_jobs(path: Path, loads_all_jobs: bool) -> bool:
    """Whether any job file would be loaded beside workflows in Python."""
    files = job_files(path, ())
    return bool(files) and (loads_all_jobs or files != _meant_for_databricks(path, files))


def _meant_for_databricks(root: Path, files: list[Path]) -> list[Path]:
    """Bundles in subfolders, and API requests that a workflow may send. A resource file with no
    bundle is not among them, as Databricks could not use it."""
    if holds_bundle(root):
        return []
    bundle_folders = {file.parent for file in files if file.name in BUNDLE_NAMES}
    return [
        file
        for file in files
        if not bundle_folders.isdisjoint(file.parents)
        or not all(_contains(marker, root / file) for marker in _RESOURCE_MARKERS)
    ]


def job_files(path: Path, watched: Collection[Path]) -> list[Path]:
    """The files at `path` that may hold jobs, relative to the project, shallow ones first."""
    root = root_of(path)
    if not path.is_dir():
        return [path.relative_to(root)] if is_document(path) else []
    try:
        documents = select_documents(root, watched)
    except (DefinitionError, OSError):
        return []  # packing the bundle reports it
    found = (
        file
        for file in documents
        if file.name in BUNDLE_NAMES or _contains(_JOB_MARKER, root / file)
    )
    return sorted(found, key=lambda file: (len(file.parts), file))


def _contains(marker: re.Pattern[bytes], file: Path) -> bool:
    try:
        status = file.stat()
        return _cached_contains(marker, file, status.st_mtime_ns, status.st_size)
    except OSError:
        return False


@lru_cache(maxsize=100_000)
def _cached_contains(marker: re.Pattern[bytes], file: Path, *version: int) -> bool:
    with file.open("rb") as opened:  # without NULs, so that UTF-16 is reported, not passed over
        return bool(marker.search(opened.read(_SEARCHED_BYTES).replace(b"\0", b"")))
