"""What .airflowignore files keep from being imported."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NAME = ".airflowignore"
# Airflow 2 read every line as a regular expression. As globs, these would match nothing.
_ONLY_A_REGEXP = re.compile(r"^\^|\$$|\\[.dw]|\||^\.\*.|/\.\*")


class AirflowIgnore:
    """`syntax` is Airflow's dag_ignore_file_syntax, or empty."""

    def __init__(self, root: Path, syntax: str) -> None:
        self._root = root
        self._syntax = syntax
        self._lines: dict[Path, list[str]] = {}

    def ignores(self, file: Path, dags_folder: Path) -> bool:
        """As in git, nothing brings back a file whose folder is ignored."""
        return any(self._matches(path, dags_folder) for path in (file, *file.parents[:-1]))

    def _matches(self, path: Path, dags_folder: Path) -> bool:
        """The last line that matches decides."""
        from pathspec import GitIgnoreSpec

        from headrace.bundles.ignores import is_pattern

        is_ignored, slash = False, "/" if (self._root / path).is_dir() else ""
        for folder, line in self._lines_above(path):
            if self._syntax == "regexp" or (not self._syntax and _ONLY_A_REGEXP.search(line)):
                base = dags_folder if folder.is_relative_to(dags_folder) else folder
                with suppress(re.error):  # Airflow passes over it too
                    is_ignored |= bool(re.search(line, path.relative_to(base).as_posix()))
            elif is_pattern(line):
                name = path.relative_to(folder).as_posix() if "/" in line.rstrip("/") else path.name
                verdict = GitIgnoreSpec.from_lines([line]).check_file(name + slash).include
                is_ignored = is_ignored if verdict is None else verdict
        return is_ignored

    def _lines_above(self, path: Path) -> Iterator[tuple[Path, str]]:
        for folder in reversed(path.parents):
            if folder not in self._lines:
                file = self._root / folder / _NAME
                text = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
                self._lines[folder] = [line.partition("#")[0].strip() for line in text.splitlines()]
            yield from ((folder, line) for line in self._lines[folder] if line)
