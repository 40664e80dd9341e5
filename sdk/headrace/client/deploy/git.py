"""Fetches a project from git, for a deploy."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from headrace_events.config.masking import URL_LOGIN
from headrace_events.system.temp_folders import temp_folder
from headrace_model.errors import UsageError


class Origin(NamedTuple):
    """Where a project's files are now, and where they are from."""

    path: Path
    source: str | None = None  # unless that is the path
    name: str | None = None
    commit: str | None = None


@asynccontextmanager
async def origin_of(location: str, ref: str | None, subdir: str | None) -> AsyncIterator[Origin]:
    if ref is None and not re.match(r"[\w+]+://|[\w.-]+@[\w.-]+:", location):
        yield Origin(Path(location, subdir or ""))
        return
    url = location.removeprefix("git+")
    url = os.path.abspath(url) if os.path.exists(url) else url
    if ref is not None and (not ref or ref.startswith("-")):
        raise UsageError(f"{ref!r} is not a branch, tag or commit.")
    with temp_folder() as scratch:
        (folder := scratch / "checkout").mkdir()
        await _git(folder, "clone", "--quiet", "--no-checkout", "--", url, ".")
        await _git(folder, "checkout", "--quiet", ref or "HEAD", "--")
        path = (folder / (subdir or "")).resolve()
        if not path.is_relative_to(folder) or not path.exists():
            raise UsageError(f"The repository has no {subdir!r}.")
        public = URL_LOGIN.sub("", url).rstrip("/")
        name = path.stem if subdir else re.split("[/:]", public.removesuffix(".git"))[-1]
        source = f"{public}#{subdir}" if subdir else public
        yield Origin(path, source, name, await _git(folder, "rev-parse", "HEAD"))


async def _git(folder: Path, *arguments: str) -> str:
    pipe = asyncio.subprocess.PIPE
    try:
        git = await asyncio.create_subprocess_exec(
            "git", *arguments, cwd=folder, stdout=pipe, stderr=pipe
        )
    except FileNotFoundError:
        raise UsageError("Deploying from a repository needs git. Install it.") from None
    output, errors = await git.communicate()
    if git.returncode:
        message = URL_LOGIN.sub("", " ".join(errors.decode(errors="replace").split()))
        raise UsageError(f"git {arguments[0]} failed: {message}")
    return output.decode().strip()
