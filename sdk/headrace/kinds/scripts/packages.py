"""Installs into a folder of one attempt, so that no other task's packages change."""

import os
import shutil
import sys
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import invalidate_caches, metadata
from pathlib import Path
from types import ModuleType

from uv import find_uv_bin

from headrace.extending import CommandFailed, Context, run_command

_URL_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "-r", "-c")


class Packages:
    """The caller puts `folders` on the path, the last first, and calls `restore` at the end."""

    def __init__(self, context: Context, own_modules: Collection[str]) -> None:
        self._own_modules = own_modules  # which no package replaces
        self._context = context
        self._scratch = context.work_dir.parent
        self._wheels, self._installed = self._scratch / "wheels", self._scratch / "packages"
        self._unloaded: dict[str, ModuleType] = {}
        self.folders = (self._wheels, self._installed)

    def install_libraries(self, wheels: Sequence[str], requirements: str, constraints: str) -> None:
        """A task's libraries: shipped wheels with what they need, and requirements files' text."""
        for wheel in wheels:
            with zipfile.ZipFile(self._context.code_dir / wheel) as archive:
                archive.extractall(self._wheels)
        self._unload_replaced(self._wheels)
        unpacked = metadata.distributions(path=[str(self._wheels)])
        needs = [need for wheel in unpacked for need in wheel.requires or ()]
        if needs or requirements:
            listed = self._file("requirements.txt", [*needs, requirements])
            limited = self._file("constraints.txt", [constraints])
            try:
                self.install(["-r", listed, *(("-c", limited) if constraints else ())])
            except CommandFailed:
                raise CommandFailed(
                    "The task's libraries cannot be installed, and its log says why. Where runners "
                    "reach no index, list them in the `requirements` setting."
                ) from None

    def install(self, arguments: Sequence[str], cwd: Path | None = None) -> None:
        """As with pip, what is there already stays, unless another version is asked for."""
        words, with_urls = _without_urls(arguments)
        if with_urls:  # which may hold a token
            words += ("-r", self._file("urls.txt", with_urls))
        command = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target"]
        before = set(self._installed.glob("*.dist-info"))
        with self._with_stubs():
            run_command([*command, str(self._installed), *words], self._context, cwd=cwd)
        self._unload_replaced(self._installed, but=before)
        if (programs := self._installed / "bin").is_dir():
            os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"

    def restore(self) -> None:
        sys.modules.update(self._unloaded)

    @contextmanager
    def _with_stubs(self) -> Iterator[None]:
        """uv looks only into its target. So each package on the path has a stub there, which
        is its metadata with no files. uv removes one only to install another version."""
        self._installed.mkdir(exist_ok=True)
        first: dict[str, Path] = {}
        for folder in (str(self._installed), *sys.path):
            for found in Path(folder).absolute().glob("*.dist-info"):
                first.setdefault(found.name.partition("-")[0].lower(), found)
        marks = []
        for found in first.values():
            if found.parent != self._installed and (found / "METADATA").exists():
                (stub := self._installed / found.name).mkdir()
                (stub / "METADATA").symlink_to(found / "METADATA")
                (stub / "RECORD").write_text(f"{found.name}/stub,,\n")
                marks.append(stub / "stub")
                marks[-1].touch()
        try:
            yield
        finally:
            for mark in filter(Path.exists, marks):
                shutil.rmtree(mark.parent)

    def _unload_replaced(self, folder: Path, but: Collection[Path] = ()) -> None:
        """Or `import` would go on giving the version that was imported before."""
        new = (metadata.Distribution.at(at) for at in folder.glob("*.dist-info") if at not in but)
        files = (file for each in new for file in each.files or () if file.suffix == ".py")
        own = {".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files}
        for name in sys.modules.keys() - set(self._own_modules):
            parts = name.split(".")
            if any(".".join(parts[: n + 1]) in own for n in range(len(parts))):
                self._unloaded.setdefault(name, sys.modules.pop(name))
        invalidate_caches()

    def _file(self, name: str, lines: Sequence[str]) -> str:
        (file := self._scratch / name).touch(0o600)
        file.write_text("\n".join(lines), encoding="utf-8")
        return str(file)


def _without_urls(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments that are safe on a command line, and the rest as lines of requirements."""
    words: list[str] = []
    lines = []
    for word in arguments:
        if "://" not in word:
            words.append(word)
        else:
            lines.append(f"{words.pop()} {word}" if words and words[-1] in _URL_OPTIONS else word)
    return words, lines
