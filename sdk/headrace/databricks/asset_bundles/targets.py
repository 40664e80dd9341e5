"""Keeps one target of a bundle from replacing another, as on Databricks each has its own jobs.

A job's tags record its target, so a deploy can see which one it would replace.
"""

from collections.abc import Iterable

from headrace_events.installation.catalog import Definition
from headrace_model.errors import UsageError

TARGET_TAG = "bundle.target"
DEVELOPMENT_TAG = "bundle.development"


def require_same_targets(
    project: str, deployed: Iterable[Definition], new: Iterable[Definition]
) -> None:
    """A target in development mode is not protected."""
    wanted = _targets(new)
    protected = _targets(each for each in deployed if DEVELOPMENT_TAG not in each.tags)
    if wanted and (displaced := protected - wanted):
        old, other = min(displaced), min(wanted - protected or wanted)
        raise UsageError(
            f"The project {project!r} is deployed with the target {old!r}, which {other!r} would "
            f"replace. Pass --target {old}, or give [targets.{other}] in headrace.toml a `bus` of "
            "its own. To switch targets, first deploy an empty folder with "
            f"--project {project} --allow-empty."
        )


def _targets(definitions: Iterable[Definition]) -> set[str]:
    tags = (tag.partition("=") for each in definitions for tag in each.tags)
    return {value for name, _, value in tags if name == TARGET_TAG}
