"""Flattens the `requirements` setting into requirement files that hold on any machine.

Only what ties a line to this machine is looked at. The rest of the syntax is for uv to judge.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

from headrace_model import limits
from headrace_model.errors import DefinitionError

# Files by name: these two, and the local packages that they name.
RequirementFiles: TypeAlias = dict[str, bytes]
REQUIREMENTS, CONSTRAINTS = "requirements.txt", "constraints.txt"
UNLESS_MET = "unless-met"  # an empty file: build nothing where the requirements are met already

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_ARCHIVES = (".whl", ".tar.gz", ".zip")
_LONGEST_FILE = 4 * limits.MIB
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
_PARTS = re.compile(
    r"(?P<name>[\w.-]+\s*(\[[^\]]*\])?\s*@\s*)?(?P<place>.*?)(?P<rest>(\[|;|\s--).*)?"
)
# A password may hold a slash. In `host:8443/a.git@v1`, what follows the colon is a port.
_LOGIN = r"[^/\s]*|[^/:\[\s]*:(?!\d*/)\S+"
_URL = re.compile(rf"(?P<scheme>[\w+]+)://((?P<login>{_LOGIN})@)?[^?\s]*(\?(?P<query>[^#\s]*))?")


def read_requirement_files(root: Path, declared: Sequence[str] | str) -> RequirementFiles:
    """Empty if nothing is required."""
    reader = _Reader(root)
    reader.read(declared)
    return reader.requirements()


def files_read_for(root: Path, declared: Sequence[str] | str) -> set[Path]:
    """The files whose change could change the requirement files, or fix an error in them."""
    reader = _Reader(root)
    with suppress(DefinitionError):
        reader.read(declared)
    return reader.files_read


class _Reader:
    def __init__(self, root: Path) -> None:
        self.files_read: set[Path] = set()
        self._root = root
        self._included: set[tuple[Path, str]] = set()
        self._lines: dict[str, list[str]] = {REQUIREMENTS: [], CONSTRAINTS: []}
        self._shipped: dict[str, Path] = {}

    def read(self, declared: Sequence[str] | str) -> None:
        if not isinstance(declared, str):
            for where, line in _logical_lines("\n".join(declared), "requirements, entry "):
                self._add_line(line, self._root, REQUIREMENTS, where)
        elif declared:
            self._include(declared, self._root, REQUIREMENTS, "requirements")

    def requirements(self) -> RequirementFiles:
        if all(line.startswith("-") for line in self._lines[REQUIREMENTS]):
            return {}
        size = sum(file.stat().st_size for file in self._shipped.values())
        if size > limits.BUNDLE_BYTES:
            raise DefinitionError(
                f"The local packages are {limits.describe_size(size)}, past the bundle limit of "
                f"{limits.describe_size(limits.BUNDLE_BYTES)}. Serve them from an index.",
                "requirements",
            )
        texts = {name: "".join(f"{each}\n" for each in it) for name, it in self._lines.items()}
        packages = {name: file.read_bytes() for name, file in self._shipped.items()}
        return packages | {name: text.encode() for name, text in texts.items()}

    def _include(self, name: str, folder: Path, into: str, where: str) -> None:
        if "://" in name:
            raise DefinitionError("A requirements file cannot be a URL. Save a copy.", where)
        if name.endswith((".toml", ".lock")):
            raise DefinitionError(
                f"{name} is not a requirements file. Write one with: "
                "uv export --no-emit-project -o requirements.txt",
                where,
            )
        self.files_read.add(file := (folder / name).resolve())
        if (file, into) in self._included:
            return
        self._included.add((file, into))
        if not file.is_file():
            raise DefinitionError(
                f'There is no file {file}. Name one, or list packages as in ["pandas>=2"].', where
            )
        try:
            if file.stat().st_size > _LONGEST_FILE:
                raise DefinitionError(
                    f"{name} is over {limits.describe_size(_LONGEST_FILE)}.", where
                )
            data = file.read_bytes()
            text = data.decode(json.detect_encoding(data))  # PowerShell's `>` writes UTF-16
        except (OSError, UnicodeDecodeError) as error:
            raise DefinitionError(f"{name} cannot be read as UTF-8 text: {error}.", where) from None
        for place, line in _logical_lines(text, f"{name}:"):
            self._add_line(line, file.parent, into, place)

    def _add_line(self, line: str, folder: Path, into: str, where: str) -> None:
        _refuse_credentials(line, where)
        option = _OPTION.fullmatch(line)
        name, value = (option[1], option[2].strip("'\"")) if option else (None, line)
        if name in ("-r", "--requirement"):
            self._include(value, folder, into, where)
        elif name in ("-c", "--constraint"):
            self._include(value, folder, CONSTRAINTS, where)
        elif name in ("-e", "--editable"):
            raise _not_a_package(value, where)
        elif name in ("-f", "--find-links") and _is_relative(value):
            self._ship_links(folder / value, where)
        elif name:
            self._lines[REQUIREMENTS].append(line)
        else:
            self._lines[into].append(self._portable(line, where))

    def _ship_links(self, folder: Path, where: str) -> None:
        self.files_read.add(folder)
        if not folder.is_dir():
            raise DefinitionError(f"There is no folder {folder}.", where)
        if files := [file for file in folder.iterdir() if file.name.endswith(_ARCHIVES)]:
            self.files_read.update(files)
            self._shipped |= {f"links/{file.name}": file for file in files}
            self._lines[REQUIREMENTS].append("--find-links ./links")

    def _portable(self, line: str, where: str) -> str:
        parts = _PARTS.fullmatch(line)
        assert parts
        place = parts["place"].strip()
        if place.startswith("file:"):
            place = unquote(urlsplit(place).path)
        elif "://" in place or place.startswith("$") or not _is_path(place):
            return line
        self.files_read.add(file := self._root / place)
        if not file.name.endswith(_ARCHIVES):
            raise _not_a_package(place, where)
        if not file.is_file():
            raise DefinitionError(f"There is no file {file}.", where)
        self._shipped[f"packages/{file.name}"] = file
        rest = re.sub(r"\s*;", " ;", parts["rest"] or "", count=1)  # or it is part of the path
        return f"{parts['name'] or ''}./packages/{file.name}{rest}"


def _logical_lines(text: str, prefix: str) -> Iterator[tuple[str, str]]:
    """Each with its place, without comments, and joined where it ends in a backslash."""
    pieces: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], start=1):
        line = _COMMENT.sub("", line).rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(pieces).strip():
                yield f"{prefix}{number - len(pieces) + 1}", whole
            pieces = []


def _is_path(place: str) -> bool:
    return place.startswith(".") or "/" in place or place.endswith(_ARCHIVES)


def _is_relative(place: str) -> bool:
    return not place.startswith(("/", "$", "file:")) and "://" not in place


def _refuse_credentials(line: str, where: str) -> None:
    for url in _URL.finditer(line):
        user, _, password = (url["login"] or "").partition(":")
        # Alone before the @, a name is as likely to be a token, except for SSH.
        sensitive = [password or ("" if "ssh" in url["scheme"] else user)]
        sensitive += [pair.rpartition("=")[2] for pair in (url["query"] or "").split("&")]
        if any(each and not VARIABLE.fullmatch(each) for each in sensitive):
            raise DefinitionError(
                "This URL may hold a password or token, and all who read the bus would see it. "
                "Write ${NAME} in its place, and set NAME here and on the runners.",
                where,
            )


def _not_a_package(place: str, where: str) -> DefinitionError:
    return DefinitionError(
        f"{place} cannot be installed on a runner as a folder or as editable. The project's own "
        "code is shipped anyway; for other code, name a wheel made with `uv build --wheel`.",
        where,
    )
