"""Loads a project into specs and a bundle, and checks its workflows against each other."""

import asyncio
import logging
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from pathspec import GitIgnoreSpec

from headrace import bundles
from headrace.environments.requirements import read_recipe
from headrace.environments.store import OWN_ENVIRONMENT, Environment, EnvironmentStore
from headrace.kinds import shipped_by
from headrace.loaders.report import Report, Request
from headrace_events.settings import Settings
from headrace_model.errors import DefinitionError, UsageError
from headrace_model.project_rules import check_together
from headrace_model.spec import Workflow
from headrace_model.triggers import Files

LOAD_SECONDS = 120


@dataclass(frozen=True)
class LoadedProject:
    path: Path
    workflows: list[Workflow]
    errors: list[str]
    warnings: list[str]
    watched: frozenset[Path]
    bundle: bytes

    def require_valid(self) -> None:
        if self.errors:
            raise DefinitionError("\n".join(self.errors))


async def load_project(
    path: Path, settings: Settings, watched: Collection[Path] = ()
) -> LoadedProject:
    """`watched` are folders already known to hold arriving data."""
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}.")
    if not path.is_dir() and path.suffix != ".py":
        raise UsageError(f"{path} is neither a Python file nor a folder.")
    path, include = path.resolve(), settings.include
    if recipe := read_recipe(bundles.root_of(path), settings.requirements):
        store = EnvironmentStore(settings)
        recipe = await store.pin(recipe)
        async with store.using(recipe, _announce_build) as environment:
            report = await _load_in_subprocess(path, settings, watched, environment)
    else:
        report = await _load_in_subprocess(path, settings, watched, OWN_ENVIRONMENT)
    if not report.errors:
        errors, warnings = check_together(report.workflows)
        report.errors += map(str, errors)
        report.warnings += map(str, warnings)
    folders = frozenset(_watched_folders(report.workflows, bundles.root_of(path)))
    bundle = b""
    try:
        needed = {Path(each): where for each, where in shipped_by(report.workflows).items()}
        files = bundles.select_files(path, include, folders, needed)
        report.errors += _left_out(bundles.root_of(path), needed, files)
        bundle = bundles.pack(bundles.root_of(path), files, recipe)
        report.warnings += _unused(include, files)
    except (DefinitionError, OSError) as error:
        report.errors.append(str(error))
    return LoadedProject(path, report.workflows, report.errors, report.warnings, folders, bundle)


def _announce_build() -> None:
    logging.getLogger("headrace").warning("Installing the project's requirements.")


async def _load_in_subprocess(
    path: Path, settings: Settings, watched: Collection[Path], environment: Environment
) -> Report:
    # Chosen here, so that the subprocess needs few libraries that a project might pin otherwise.
    try:
        files = (
            await asyncio.to_thread(bundles.select_files, path, settings.include, watched)
            if path.is_dir()
            else [Path(path.name)]
        )
    except (DefinitionError, OSError):
        return Report()  # packing the bundle meets it too, and reports it
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch, "request"), Path(scratch, "report")
        answer.write_bytes(msgspec.json.encode(Report(loading=path.name)))
        request = Request(
            root=str(bundles.root_of(path)),
            files=tuple(str(file) for file in files if file.suffix == ".py"),
            is_one_file=not path.is_dir(),
            watched=tuple(map(str, watched)),
            report_file=str(answer),
            variables=settings.variables,
        )
        question.write_bytes(msgspec.json.encode(request))
        command = (environment.python, "-B", "-P", "-m", "headrace.loaders")
        # What a file prints as it is imported must not end up in our own standard output.
        process = await asyncio.create_subprocess_exec(
            *command,
            question,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=2,
            env=environment.variables(),
        )
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                problem = f"Importing it ended the process, with status {await process.wait()}."
        except TimeoutError:
            problem = f"Loading took over {LOAD_SECONDS} s. Move slow work into tasks."
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        report = msgspec.json.decode(answer.read_bytes(), type=Report)
    return Report(errors=[f"{report.loading}: {problem}"]) if report.loading else report


def _watched_folders(workflows: Sequence[Workflow], root: Path) -> Iterator[Path]:
    """Those that hold no workflow file, as such a file must be shipped wherever it lies."""
    homes = {
        folder
        for workflow in workflows
        for folder in (root / (workflow.where or "").rpartition(":")[0]).parents
    }
    for workflow in workflows:
        for source in workflow.trigger.sources:
            if isinstance(source, Files) and (folder := Path(source.folder).resolve()) not in homes:
                yield folder


def _left_out(root: Path, needed: Mapping[Path, str | None], files: Sequence[Path]) -> list[str]:
    problem = "would not reach the runners: it is ignored, or in a hidden or watched folder."
    return [
        str(DefinitionError(f"{file} {problem}", needed[file]))
        for file in sorted(needed.keys() - files)
        if (root / file).is_file()
    ]


def _unused(include: Sequence[str], files: Sequence[Path]) -> list[str]:
    return [
        f"include: {pattern!r} matches no file. Hidden, ignored and watched files never go."
        for pattern in include
        if not pattern.startswith("!")
        and not any(map(GitIgnoreSpec.from_lines([pattern]).match_file, files))
    ]
