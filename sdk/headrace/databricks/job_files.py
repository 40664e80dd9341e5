"""What Databricks job files bring to a project. Their loader is imported only if there are any."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from headrace import bundles
from headrace.bundles.watched_folders import watched_folders
from headrace_events.config.databricks import BUNDLE_NAMES, holds_bundle
from headrace_events.config.settings import Settings
from headrace_model import limits
from headrace_model.errors import DefinitionError
from headrace_model.spec import Workflow

_MARK_OF_A_JOB = re.compile(rb"""\btask_key["']?\s*:""")
_MARKS_OF_RESOURCES = [re.compile(rb"""\b%b["']?\s*:""" % key) for key in (b"resources", b"jobs")]
_SEARCHED_BYTES = limits.MIB
_LEFT_ALONE = (
    "These are taken to be meant for Databricks itself, as the project has workflows in Python. "
    "To load them too, add a line `[databricks]` at the end of headrace.toml: {}."
)


@dataclass
class Cargo:
    """The files that the jobs involve, relative to the project."""

    documents: set[Path] = field(default_factory=set)
    places: dict[Path, str | None] = field(default_factory=dict)  # each with where it is named
    code: set[Path] = field(default_factory=set)  # those of them that are scripts and notebooks
    sought: set[Path] = field(default_factory=set)  # whose coming or change would change the jobs


@dataclass
class LoadedJobs:
    workflows: list[Workflow] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cargo: Cargo = field(default_factory=Cargo)

    @property
    def watched(self) -> set[Path]:
        return watched_folders(self.workflows)


def load_jobs(
    path: Path, settings: Settings, watched: Collection[Path] = (), others: Sequence[Workflow] = ()
) -> LoadedJobs:
    """`others` are the project's other workflows, which jobs may run."""
    files, strangers = job_files(path, watched), list[Path]()
    if others and not settings.databricks.is_given:
        strangers = _meant_for_databricks(path, files)
    loaded = _load(path, settings, others, [file for file in files if file not in strangers])
    # What lands in a watched folder is data, whatever it looks like.
    if loaded.watched and job_files(path, {*watched, *loaded.watched}) != files:
        return load_jobs(path, settings, {*watched, *loaded.watched}, others)
    if strangers:
        names = ", ".join(map(str, strangers[:8])) + (", ..." if strangers[8:] else "")
        loaded.warnings.append(f"{strangers[0]}: {_LEFT_ALONE.format(names)}")
    return loaded


def _load(
    path: Path, settings: Settings, others: Sequence[Workflow], files: list[Path]
) -> LoadedJobs:
    if not files:
        return LoadedJobs()
    from headrace.databricks.loader import Loader

    return Loader(path, settings, others).load(files)


def _meant_for_databricks(root: Path, files: list[Path]) -> list[Path]:
    """Bundles further down, and requests that a workflow may send. Not a resource file with no
    bundle, which is of no use there."""
    if holds_bundle(root):
        return []
    bundle_folders = {file.parent for file in files if file.name in BUNDLE_NAMES}
    return [
        file
        for file in files
        if not bundle_folders.isdisjoint(file.parents)
        or not all(_has(mark, root / file) for mark in _MARKS_OF_RESOURCES)
    ]


def job_files(path: Path, watched: Collection[Path]) -> list[Path]:
    """The files at `path` that may hold jobs, relative to the project, shallow ones first."""
    root = bundles.root_of(path)
    if not path.is_dir():
        return [path.relative_to(root)] if bundles.is_document(path) else []
    try:
        documents = bundles.select_documents(root, watched)
    except (DefinitionError, OSError):
        return []  # packing the bundle meets it too, and reports it
    found = (
        file for file in documents if file.name in BUNDLE_NAMES or _has(_MARK_OF_A_JOB, root / file)
    )
    return sorted(found, key=lambda file: (len(file.parts), file))


def _has(mark: re.Pattern[bytes], file: Path) -> bool:
    try:
        status = file.stat()
        return _version_has(mark, file, status.st_mtime_ns, status.st_size)
    except OSError:
        return False


@lru_cache(maxsize=100_000)
def _version_has(mark: re.Pattern[bytes], file: Path, *version: int) -> bool:
    with file.open("rb") as opened:  # without NULs, so that UTF-16 is reported, not passed over
        return bool(mark.search(opened.read(_SEARCHED_BYTES).replace(b"\0", b"")))
