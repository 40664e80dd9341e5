"""Has a project's Python files imported by a subprocess, in the project's own environment."""

import asyncio
import logging
import tempfile
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import msgspec

from headrace import bundles
from headrace.environments.requirements import RequirementFiles
from headrace.environments.store import OWN_ENVIRONMENT, Environment, EnvironmentStore
from headrace.loaders.frozen_values import LATER, check_for_frozen_values
from headrace.loaders.report import Report, Request
from headrace_events.config.settings import Settings

_LOAD_SECONDS = 120


async def load_in_subprocess(
    path: Path,
    files: Sequence[Path],
    settings: Settings,
    watched: Collection[Path],
    recipe: RequirementFiles,
) -> Report:
    """The requirements are installed even with no `files`, to show that they can be."""
    store = EnvironmentStore(settings)
    using = store.using(recipe, _announce_build) if recipe else nullcontext(OWN_ENVIRONMENT)
    async with using as environment:
        ask = partial(_ask, path, files, settings, watched, environment)
        report = await ask() if files else Report()
        if report.changing_values:
            check_for_frozen_values(report, await ask(clock_shift=LATER))
        return report


def _announce_build() -> None:
    logging.getLogger("headrace").warning("Installing the project's requirements.")


async def _ask(
    path: Path,
    files: Sequence[Path],
    settings: Settings,
    watched: Collection[Path],
    environment: Environment,
    clock_shift: timedelta | None = None,
) -> Report:
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch, "request"), Path(scratch, "report")
        answer.write_bytes(msgspec.json.encode(Report(loading=path.name)))
        request = Request(
            root=str(bundles.root_of(path)),
            files=tuple(map(str, files)),
            is_one_file=not path.is_dir(),
            watched=tuple(map(str, watched)),
            report_file=str(answer),
            variables=settings.variables,
            clock_shift=clock_shift,
        )
        question.write_bytes(msgspec.json.encode(request))
        command = (environment.python, "-B", "-P", "-m", "headrace.loaders")
        # What a file prints as it is imported must not end up in our own standard output.
        output = asyncio.subprocess.DEVNULL if clock_shift else 2
        process = await asyncio.create_subprocess_exec(
            *command,
            question,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C is for us, who then end it, with no traceback
            env=environment.variables(),
        )
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                problem = f"Importing it ended the process, with status {await process.wait()}."
        except TimeoutError:
            problem = f"Loading took over {_LOAD_SECONDS} s. Move slow work into tasks."
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        report = msgspec.json.decode(answer.read_bytes(), type=Report)
    return Report(errors=[f"{report.loading}: {problem}"]) if report.loading else report
