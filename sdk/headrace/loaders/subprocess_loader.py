"""Has a project's Python files imported by a subprocess, in the project's own environment."""

import asyncio
import logging
import tempfile
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from headrace.bundles.selection import root_of
from headrace.environments.requirements import RequirementFiles
from headrace.environments.store import OWN_ENVIRONMENT, Environment, EnvironmentStore
from headrace.loaders.airflow_project import AirflowProject
from headrace.loaders.frozen_values import LATER, check_for_frozen_values
from headrace.loaders.report import Report, Request
from headrace_events.config.settings import Settings

_LOAD_SECONDS = 120


async def load_in_subprocess(
    path: Path,
    files: Sequence[Path],
    settings: Settings,
    watched: Collection[Path],
    requirements: RequirementFiles,
    airflow: AirflowProject | None,
) -> Report:
    """The requirements are installed even with no `files`, to show that they can be."""
    request = Request(
        name=path.name,
        root=str(airflow.root if airflow else root_of(path)),
        dags_folder=airflow and str(airflow.dags_folder),
        files=tuple(map(str, files)),
        is_one_file=not path.is_dir(),
        watched=tuple(map(str, watched)),
        variables=settings.variables,
        airflow_version=settings.airflow_version,
    )
    store = EnvironmentStore(settings)
    using = (
        store.using(requirements, announce_build) if requirements else nullcontext(OWN_ENVIRONMENT)
    )
    async with using as environment:
        # A file that ends the process, or hangs, is left out of the next try.
        report, failures = Report(), dict[str, str]()
        while request.files and (report := await _load(request, environment)).loading:
            if report.loading not in request.files:
                return report
            failures[report.loading], report = report.errors[0], Report()
            request = replace(
                request, files=tuple(it for it in request.files if it not in failures)
            )
        if report.changing_values:
            later = await _load(replace(request, clock_shift=LATER), environment)
            check_for_frozen_values(report, later)
        for file, error in failures.items():
            report.add_error(error, [file])
        return report


def announce_build() -> None:
    logging.getLogger("headrace").warning("Installing the project's requirements.")


async def _load(request: Request, environment: Environment) -> Report:
    with tempfile.TemporaryDirectory() as scratch:
        request_file, report_file = Path(scratch, "request"), Path(scratch, "report")
        report_file.write_bytes(msgspec.json.encode(Report(loading=request.name)))
        request = replace(request, report_file=str(report_file))
        request_file.write_bytes(msgspec.json.encode(request))
        command = (environment.python, "-B", "-P", "-m", "headrace.loaders")
        # What a file prints as it is imported must not end up in our own standard output.
        output = asyncio.subprocess.DEVNULL if request.clock_shift else 2
        process = await asyncio.create_subprocess_exec(
            *command,
            request_file,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for us, who then end it, with no traceback
            env=environment.variables(),
        )
        try:
            status = await _wait(process, report_file)
            problem = f"Importing it ended the process, with status {status}."
        except TimeoutError:
            problem = f"Loading took over {_LOAD_SECONDS} s. Move slow work into tasks."
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        report = msgspec.json.decode(report_file.read_bytes(), type=Report)
    return replace(report, errors=[f"{report.loading}: {problem}"]) if report.loading else report


async def _wait(process: asyncio.subprocess.Process, report_file: Path) -> int:
    """Each file has the whole time limit. The process rewrites its report as it begins one."""
    began, seconds = None, 0
    while seconds < _LOAD_SECONDS:
        with suppress(TimeoutError):
            return await asyncio.wait_for(process.wait(), 1)
        last, began = began, report_file.stat().st_mtime_ns
        seconds = seconds + 1 if began == last else 0
    raise TimeoutError
