"""What .gitignore and .headraceignore files keep out of a bundle."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

_IGNORE_FILES = (".gitignore", ".headraceignore")
_Rules = tuple[Path, GitIgnoreSpec]  # the patterns of one file, and the folder that they are for


class Ignores(NamedTuple):
    """The rules that hold in one folder, outermost first. Paths are relative to `root`."""

    root: Path
    rules: tuple[_Rules, ...] = ()

    @staticmethod
    def above(root: Path) -> "Ignores":
        """Those of the git repository that the project is a folder of.

        A project that it ignores whole, as one of dotfiles in a home folder does, is no part of it.
        """
        root = root.resolve()
        top = next((each for each in (root, *root.parents) if (each / ".git").exists()), None)
        if top is None:
            return Ignores(root)
        ignores, folder = Ignores(top, _read(top, ".git/info/exclude")), Path()
        for name in root.relative_to(top).parts:
            ignores, folder = ignores.entering(folder), folder / name
            if ignores.match(folder, is_folder=True):
                return Ignores(root)
        return Ignores(root, ignores.rules)

    def entering(self, folder: Path) -> "Ignores":
        return Ignores(self.root, self.rules + _read(self.root / folder, *_IGNORE_FILES))

    def match(self, path: Path, *, is_folder: bool) -> bool:
        """The last rule that matches decides."""
        for folder, patterns in reversed(self.rules):
            name = f"{(self.root / path).relative_to(folder)}{'/' if is_folder else ''}"
            if (is_ignored := patterns.check_file(name).include) is not None:
                return is_ignored
        return False


def hidden_or_ignored(root: Path) -> Callable[[Path], bool]:
    """A test of a file where it really is, which a link or a `..` in its path does not show.

    It also applies the patterns that the user's git has for all repositories.
    """
    root = root.resolve()
    of_user = read_patterns(_users_ignore_file(root))

    @cache
    def rules_in(folder: Path) -> Ignores | None:
        """None for a folder that is itself hidden or ignored."""
        if root.is_relative_to(folder):
            rules = Ignores.above(folder).entering(Path()).rules
            return Ignores(folder, ((folder, of_user), *rules))
        outer = rules_in(folder.parent)
        return None if not outer or is_out(folder) else outer.entering(folder)

    def is_out(path: Path) -> bool:
        rules = rules_in(path.parent)
        return not rules or path.name.startswith(".") or rules.match(path, is_folder=path.is_dir())

    return lambda file: is_out((root / file).resolve())


def _users_ignore_file(folder: Path) -> Path:
    command = ["git", "-C", str(folder), "config", "--path", "core.excludesFile"]
    with suppress(OSError, subprocess.CalledProcessError):
        return (
            folder / subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
        )
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore").expanduser()


def is_in_headraceignore(file: Path) -> bool:
    """Whether the user chose not to ship it, which a .gitignore does not show."""
    top = Path(file.anchor)
    ignores = Ignores(top)
    for folder in reversed(file.parents):
        if ignores.match(folder, is_folder=True):
            return True
        ignores = Ignores(top, ignores.rules + _read(folder, ".headraceignore"))
    return ignores.match(file, is_folder=False)


def _read(folder: Path, *names: str) -> tuple[_Rules, ...]:
    files = filter(Path.is_file, (folder / name for name in names))
    return tuple((folder, read_patterns(file)) for file in files)


def read_patterns(file: Path) -> GitIgnoreSpec:
    text = file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
    return GitIgnoreSpec.from_lines(filter(is_pattern, text.splitlines()))


def is_pattern(line: str) -> bool:
    """Git passes over the lines that are not."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True
