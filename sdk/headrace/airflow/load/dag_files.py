"""Which files of a project are DAG files. This needs no Airflow."""

import ast
import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from headrace.airflow.load.airflowignore import AirflowIgnore
from headrace.airflow.load.dag_settings import read_settings
from headrace_model.errors import listed

DAGS, PLUGINS = "dags", "plugins"
ZIPPED = "Zipped DAGs cannot run here. Unpack it, or list it in .airflowignore."
DEFINES_DAG = re.compile(rb"^@dag\b|^(with |\w+ = )(Dbt)?(DAG|Dag)\(|^load_yaml_dags\(", re.M)
_PACKAGES = ("airflow", "cosmos", "dagfactory")  # the others import Airflow
_IMPORT = re.compile(rb"^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?(from|import) airflow\b", re.MULTILINE)
_SEARCHED_BYTES = 65536
_OUTSIDE = "DAG files are looked for only in {}. To load {}, move it there."
_UNMARKED = (
    "As in Airflow, a file is imported only if it has the word `airflow`, and `dag` or `asset`. "
    "Add them in a comment, or set AIRFLOW__CORE__DAG_DISCOVERY_SAFE_MODE=False."
)


class DagFiles:
    """The files that Airflow would import, of those given. All paths are relative to `root`."""

    def __init__(
        self,
        root: Path,
        files: Sequence[Path],
        dags_folder: Path | None = None,
        *,
        is_one_file: bool = False,
    ) -> None:
        self.folder_of: dict[Path, Path] = {}  # for each DAG file, the DAGs folder that it is in
        self.warnings: list[str] = []
        self.settings = read_settings(root)
        self._root = root
        self._ignore = AirflowIgnore(root, self.settings.dag_ignore_file_syntax.lower())
        texts = dict(_texts(root, files))
        named = dags_folder or self.settings.folder_in(root)
        self._folders = [named] if named else _usual_folders(root, texts)
        if is_one_file and needs_airflow(root / files[0]):
            self.folder_of[files[0]] = dags_folder or Path()
        elif self._is_for_airflow(texts):
            for file, text in texts.items():
                self._consider(file, text)

    def __contains__(self, file: Path) -> bool:
        return file in self.folder_of

    def zipped(self) -> Iterator[Path]:
        """The archives that Airflow would import from, as they have a DAG file at their top."""
        for folder in self._folders:
            for archive in sorted((self._root / folder).glob("*.zip")):
                file = archive.relative_to(self._root)
                if _holds_dag_file(archive) and not self._ignore.ignores(file, folder):
                    yield file

    def _is_for_airflow(self, texts: Mapping[Path, bytes]) -> bool:
        """A native project may speak of Airflow, and must not have its scripts run for that."""
        has_folder = self._root.name == DAGS or self._folders != [Path()]
        installed = has_folder and PathFinder.find_spec("airflow")
        return bool(installed and installed.origin) or any(
            needs_airflow(self._root / file) and not self._is_ignored(file)
            for file, text in texts.items()
            if any(name.encode() in text for name in _PACKAGES)
        )

    def _consider(self, file: Path, text: bytes) -> None:
        if self._is_ignored(file):
            return
        words, folder = text.lower(), self._folder_holding(file)
        is_marked = b"airflow" in words and (b"dag" in words or b"asset" in words)
        if folder is None:
            # Beside a dags/ at the top, other folders are surely not meant.
            may_be_meant = len(file.parts) == 1 or self._folders != [Path(DAGS)]
            if may_be_meant and is_marked and DEFINES_DAG.search(text):
                folders = listed([f"{each}/" for each in self._folders])
                self.warnings.append(f"{file}: {_OUTSIDE.format(folders, file.name)}")
        elif is_marked or self.settings.own_test or not self.settings.is_in_safe_mode:
            self.folder_of[file] = folder
        elif DEFINES_DAG.search(text):
            self.warnings.append(f"{file}: {_UNMARKED}")

    def _folder_holding(self, file: Path) -> Path | None:
        return next((each for each in self._folders if file.is_relative_to(each)), None)

    def _is_ignored(self, file: Path) -> bool:
        return self._ignore.ignores(file, self._folder_holding(file) or Path())


def _texts(root: Path, files: Sequence[Path]) -> Iterator[tuple[Path, bytes]]:
    for file in files:
        with suppress(OSError):  # packing the bundle reports it
            yield file, (root / file).read_bytes().replace(b"\0", b"").removeprefix(BOM_UTF8)


def _usual_folders(root: Path, texts: Mapping[Path, bytes]) -> list[Path]:
    """dags/, or those of that name further down, unless the root is itself a folder of DAGs."""
    named = {
        Path(*file.parts[: file.parts.index(DAGS) + 1]) for file in texts if DAGS in file.parts
    }
    if Path(DAGS) in named and root.name != DAGS:
        return [Path(DAGS)]
    at_top = (text for file, text in texts.items() if len(file.parts) == 1)
    if not named or root.name == DAGS or any(map(DEFINES_DAG.search, at_top)):
        return [Path()]
    return sorted(named)


def _holds_dag_file(archive: Path) -> bool:
    # Airflow too ignores an archive that it cannot read.
    with suppress(OSError, RuntimeError, zipfile.BadZipFile), zipfile.ZipFile(archive) as opened:
        names = (name for name in opened.namelist() if name.endswith(".py") and "/" not in name)
        return any(_IMPORT.search(opened.open(name).read(_SEARCHED_BYTES)) for name in names)
    return False


def needs_airflow(file: Path) -> bool:
    """Whether importing it would fail without Airflow."""
    source = file.read_bytes()
    try:
        return _needs(ast.parse(source))
    except (SyntaxError, ValueError):  # the import reports it
        return bool(_IMPORT.search(source.replace(b"\0", b"")))


def _needs(node: ast.AST) -> bool:
    match node:
        case ast.Import(names):
            return any(each.name.partition(".")[0] in _PACKAGES for each in names)
        case ast.ImportFrom(module, level=0):
            return (module or "").partition(".")[0] in _PACKAGES
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return False
        case ast.If(test) if re.search("TYPE_CHECKING|__name__", ast.unparse(test)):
            return False
        case ast.Try(handlers=[_, *_] as handlers) if not any(map(_raises, handlers)):
            return any(map(_needs, handlers))
    return any(map(_needs, ast.iter_child_nodes(node)))


def _raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise)
