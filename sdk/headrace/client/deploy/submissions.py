"""A loaded project on its way through a console, which must not import its code."""

import io
import zipfile
from pathlib import Path

import msgspec

from headrace.client.deploy.draft import source_of
from headrace.client.deploy.git import Origin
from headrace.client.http.bodies import Submission
from headrace.loaders.project import LoadedProject
from headrace_model import limits
from headrace_model.errors import NewerFormat, UsageError
from headrace_model.names import require_label, require_name
from headrace_model.project_rules import check_together
from headrace_model.spec import decode_spec
from headrace_model.validation import validate


def submission_of(
    loaded: LoadedProject, project: str | None, origin: Origin, dry_run: bool
) -> Submission:
    source = source_of(loaded.path, project, origin)
    if loaded.errors:
        return Submission(source, [], b"", loaded.errors, dry_run=dry_run)
    specs = [msgspec.Raw(msgspec.json.encode(each)) for each in loaded.workflows]
    return Submission(source, specs, loaded.bundle, [], loaded.warnings, dry_run)


def received(submission: Submission) -> tuple[LoadedProject, Origin]:
    """Checked again, as the services trust whatever is deployed."""
    source, workflows = submission.source, []
    require_label("A project's name", source.usual_name)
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
    loaded = LoadedProject(
        path, workflows, errors, submission.warnings, frozenset(), submission.bundle
    )
    return loaded, Origin(path, source.location, source.usual_name, source.commit)


def _check_bundle(bundle: bytes) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(bundle)) as zipped:
            size = sum(entry.file_size for entry in zipped.infolist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise UsageError("The bundle is not a zip archive.") from None
    if size > limits.BUNDLE_BYTES:
        limit = limits.describe_size(limits.BUNDLE_BYTES)
        raise UsageError(f"The bundle holds {size:,} bytes, past the limit of {limit}.")
