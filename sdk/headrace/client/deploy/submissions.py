"""A loaded project on its way through a console, which must not import its code."""

import io
import zipfile
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from headrace.bundles.selection import root_of
from headrace.client.deploy.git import Origin
from headrace.client.http.routes import Body
from headrace.loaders.broken_files import errors_of
from headrace.loaders.project import LoadedProject
from headrace_model import limits
from headrace_model.errors import NewerFormat, UsageError
from headrace_model.names import require_label, require_name
from headrace_model.project_rules import check_together
from headrace_model.spec import decode_spec
from headrace_model.validation import validate


class Source(Body):
    """Where a project is from. `project` is its name if one was given, else `usual_name` is."""

    location: Annotated[str, Meta(min_length=1, max_length=4096)]
    usual_name: Annotated[str, Meta(min_length=1, max_length=255)]
    project: str | None = None
    commit: Annotated[str, Meta(max_length=64)] | None = None

    @property
    def name(self) -> str:
        return self.project or self.usual_name


class Submission(Body):
    """A project as `headrace deploy` has loaded it: specs and a bundle, or else its errors.

    `broken` has the errors of each file that did not load. They need `keep_going`.
    """

    source: Source
    workflows: list[Raw]
    bundle: bytes
    errors: list[str] = []
    warnings: list[str] = []
    dry_run: bool = False
    keep_going: bool = False
    broken: dict[str, Annotated[list[str], Meta(min_length=1)]] = {}


def source_of(path: Path, project: str | None, origin: Origin | None = None) -> Source:
    origin = origin or Origin(path)
    usual_name = origin.name or root_of(path).name or "root"
    named = require_name("project", project) if project else None
    return Source(origin.source or str(path), usual_name, named, origin.commit)


def submission_of(loaded: LoadedProject, source: Source, dry_run: bool) -> Submission:
    if loaded.errors:
        return Submission(source, [], b"", loaded.errors, dry_run=dry_run)
    broken = dict(loaded.broken)
    specs = [Raw(msgspec.json.encode(each)) for each in loaded.workflows]
    return Submission(
        source, specs, loaded.bundle, [], loaded.warnings, dry_run, bool(broken), broken
    )


def checked_project(submission: Submission) -> LoadedProject:
    """Checked again, as the services trust whatever is deployed."""
    source, workflows = submission.source, []
    require_label("A project's name", source.usual_name)
    if source.project:
        require_name("project", source.project)
    if not submission.errors:
        _check_bundle(submission.bundle)
    for json in submission.workflows:
        try:
            workflows.append(workflow := decode_spec(bytes(json)))
            require_name("workflow", workflow.name)
            validate(workflow)
        except (msgspec.DecodeError, NewerFormat, LookupError, RecursionError) as error:
            raise UsageError(
                f"The console cannot read a workflow ({error}). Deploy with the same version."
            ) from None
    errors = submission.errors or list(map(str, check_together(workflows)[0]))
    path = Path(source.usual_name)
    broken = submission.broken
    if not (submission.keep_going and workflows):
        errors, broken = [*errors_of(broken), *errors], {}
    return LoadedProject(
        path, workflows, errors, submission.warnings, frozenset(), submission.bundle, broken=broken
    )


def _check_bundle(bundle: bytes) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise UsageError("The bundle is not a zip archive.") from None
    if size > limits.BUNDLE_BYTES:
        limit = limits.describe_size(limits.BUNDLE_BYTES)
        raise UsageError(f"The bundle holds {size:,} bytes, past the limit of {limit}.")
