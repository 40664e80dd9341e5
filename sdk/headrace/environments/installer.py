"""Runs uv to pin a project's requirements, and to install them."""

import asyncio
import os
import re
import signal
import site
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from headrace.environments.requirements import CONSTRAINTS, REQUIREMENTS, VARIABLE, RequirementFiles
from headrace_events.config.masking import MASK, Masker
from headrace_events.config.secret_store import environment_for_user_code
from headrace_model.errors import UsageError

# What a worker imports. A project may choose their versions, within what Headrace works with.
_SHARED = re.compile(r"(croniter|jinja2|msgspec)\b")
_PIN = re.compile(r"^[\w.-]+==.*\n", re.MULTILINE)
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=\?)[\w.-]+=[^\s`)]+")
_LONGEST_REASON = 3000


class BuildFailed(UsageError):
    """The requirements cannot be met here, or not now."""


def own_packages() -> list[str]:
    """The folders in which this process finds Headrace and what it depends on."""
    of_user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*of_user, *site.getsitepackages()]


class Installer:
    def __init__(self, requirements: RequirementFiles, scratch: Path, downloads: Path) -> None:
        self._files = requirements
        self._scratch = scratch
        self._downloads = downloads

    async def pin(self) -> RequirementFiles:
        """With constraints that settle every version, for any platform.

        The requirements stay as written, so a runner on an older Python still gets all it needs.
        """
        resolved = await self._uv_pip(
            "compile", "--universal", "--no-header", "--no-annotate", "--python", sys.executable
        )
        # Not the lines with URLs: the requirements have those, with no variable filled in.
        pins = "".join(_PIN.findall(resolved)).encode()
        return self._files | {CONSTRAINTS: self._files[CONSTRAINTS] + pins}

    async def export(self, project: Path) -> str:
        """What its uv.lock gives for the project's dependencies, apart from Headrace's own."""
        return await self._uv(
            project,
            (),
            *("export", "--frozen", "--no-default-groups", "--no-emit-project", "--no-hashes"),
            *("--no-header", "--no-annotate", "--prune", "headrace", "--python", sys.executable),
        )

    async def install(self, folder: Path, locks: Sequence[int]) -> None:
        """uv inherits the `locks`, so that they hold even if it outlives a killed process."""
        await self._uv(self._scratch, locks, "venv", "--python", sys.executable, str(folder))
        await self._uv_pip("install", "--python", str(folder / "bin/python"), "-r", locks=locks)
        # Behind the project's packages, so that those win.
        packages = sysconfig.get_path("purelib", "venv", {"base": str(folder)})
        Path(packages, "zz_headrace.pth").write_text(
            "".join(f"import site; site.addsitedir({each!a})\n" for each in own_packages())
        )

    async def _uv_pip(self, *command: str, locks: Sequence[int] = ()) -> str:
        from importlib.metadata import requires

        supported = "\n".join(filter(_SHARED.match, requires("headrace") or ()))
        files = self._files | {"headrace.txt": supported.encode(), "excluded.txt": b"headrace"}
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(content)
            return await self._uv(
                Path(folder),
                locks,
                *("pip", *command, REQUIREMENTS, "-c", CONSTRAINTS, "-c", "headrace.txt"),
                *("--excludes", "excluded.txt"),
            )

    async def _uv(self, folder: Path, locks: Sequence[int], *arguments: str) -> str:
        from uv import find_uv_bin

        process = await asyncio.create_subprocess_exec(
            *(find_uv_bin(), "--color", "never", "--no-python-downloads", *arguments),
            cwd=folder,
            env={"UV_CACHE_DIR": str(self._downloads), "UV_NO_WRAP": "1"}
            | environment_for_user_code(),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=locks,
            start_new_session=True,
        )
        try:
            output, errors = await process.communicate()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            reason = self._without_credentials(errors.decode(errors="replace"))
            raise BuildFailed(
                "The project's requirements cannot be installed. uv says:\n"
                + (_abridged(reason) or f"nothing, and ended with status {process.returncode}.")
            )
        return output.decode()

    def _without_credentials(self, text: str) -> str:
        texts = (self._files.get(name, b"") for name in (REQUIREMENTS, CONSTRAINTS))
        names = VARIABLE.findall(b"".join(texts).decode())
        masker = Masker(os.environ.get(name, "") for name in names)
        return _LOGIN_OR_QUERY.sub(MASK, masker.mask(text))


def _abridged(reason: str) -> str:
    """A compiler's output has its cause at either end."""
    reason = re.sub(r"(?m)^((Using Python|Resolved) .*\n|error: )", "", reason).strip()
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]}\n...\n{reason[-half:]}"
