"""What Databricks job files bring to a project. Their loader is imported only if there are any."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from headrace import bundles
from headrace_events.databricks_settings import BUNDLE_NAMES
from headrace_events.settings import Settings
from headrace_model import limits
from headrace_model.errors import DefinitionError
from headrace_model.spec import Workflow
from headrace_model.triggers import Files

_MARK_OF_A_JOB = re.compile(rb"""\btask_key["']?\s*:""")
_SEARCHED_BYTES = limits.MIB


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
        sources = (source for each in self.workflows for source in each.trigger.sources)
        return {Path(each.folder).resolve() for each in sources if isinstance(each, Files)}


def load_jobs(
    path: Path, settings: Settings, watched: Collection[Path] = (), others: Sequence[Workflow] = ()
) -> LoadedJobs:
    """`others` are the project's other workflows, which jobs may run."""
    if not (files := job_files(path, watched)):
        return LoadedJobs()
    from headrace.databricks.project import Loader

    loaded = Loader(path, settings, others).load(files)
    # What lands in a watched folder is data, whatever it looks like.
    fewer = job_files(path, {*watched, *loaded.watched}) if loaded.watched else files
    return loaded if fewer == files else Loader(path, settings, others).load(fewer)


def job_files(path: Path, watched: Collection[Path]) -> list[Path]:
    """The files at `path` that may hold jobs, relative to the project, shallow ones first."""
    root = bundles.root_of(path)
    if not path.is_dir():
        return [path.relative_to(root)] if bundles.is_document(path) else []
    try:
        documents = bundles.select_documents(root, watched)
    except (DefinitionError, OSError):
        return []  # packing the bundle meets it too, and reports it
    found = (file for file in documents if file.name in BUNDLE_NAMES or _has_tasks(root / file))
    return sorted(found, key=lambda file: (len(file.parts), file))


def _has_tasks(file: Path) -> bool:
    try:
        status = file.stat()
        return _mentions_a_task(file, status.st_mtime_ns, status.st_size)
    except OSError:
        return False


@lru_cache(maxsize=100_000)
def _mentions_a_task(file: Path, *version: int) -> bool:
    with file.open("rb") as opened:  # without NULs, so that UTF-16 is reported, not passed over
        return bool(_MARK_OF_A_JOB.search(opened.read(_SEARCHED_BYTES).replace(b"\0", b"")))
