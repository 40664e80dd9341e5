"""What loading a project's job files gives."""

from dataclasses import dataclass, field
from pathlib import Path

from headrace.bundles.synced_files import Sync
from headrace_model.spec import Workflow


@dataclass
class ReferencedFiles:
    """The files that the jobs involve, relative to the project."""

    documents: set[Path] = field(default_factory=set)  # the job files
    shipped: dict[Path, str | None] = field(default_factory=dict)  # each with the line naming it
    code: set[Path] = field(default_factory=set)  # the scripts and notebooks among those
    sought: set[Path] = field(default_factory=set)  # reload if one appears or changes
    syncs: list[Sync] = field(default_factory=list)  # one for each bundle


@dataclass
class LoadedJobs:
    workflows: list[Workflow] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    # By error, the files whose jobs it spoils. One that is not here is the whole project's.
    spoiled: dict[str, set[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    files: ReferencedFiles = field(default_factory=ReferencedFiles)
