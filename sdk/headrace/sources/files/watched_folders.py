"""The folders that triggers watch. What lands there is data: never imported, and never shipped."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from headrace_model.spec import Workflow
from headrace_model.triggers import Files


def watched_folders(workflows: Iterable[Workflow]) -> set[Path]:
    sources = (source for workflow in workflows for source in workflow.trigger.sources)
    return {Path(source.folder).resolve() for source in sources if isinstance(source, Files)}


def data_folders(workflows: Sequence[Workflow], root: Path) -> set[Path]:
    """Those that hold no workflow file, as such a file must be shipped wherever it lies."""
    files = (root / (workflow.where or "").rpartition(":")[0] for workflow in workflows)
    return watched_folders(workflows) - {folder for file in files for folder in file.parents}
