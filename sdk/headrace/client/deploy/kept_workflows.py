"""Which deployed workflows stay as they are, when a deploy leaves out broken files."""

import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

from headrace.bundles.archive import names_in
from headrace.loaders.project import LoadedProject
from headrace.sources.files.watched_folders import data_folders
from headrace_model.errors import DefinitionError
from headrace_model.spec import Workflow, file_of

_NAMED = re.compile(r"""def (\w+)|["']([\w.\- ]+)["']|^\s*([\w.\-]+):""", re.MULTILINE)


def kept_workflows(missing: Sequence[Workflow], loaded: LoadedProject) -> list[Workflow]:
    """Of those that the deploy lacks, the ones from a broken file or named in one.

    Removing a workflow drops its pending events, so one that may only have moved is kept.
    """
    with zipfile.ZipFile(io.BytesIO(loaded.bundle)) as bundle:
        shipped = loaded.broken.keys() & bundle.namelist()
        texts = [bundle.read(file).decode(errors="replace") for file in shipped]
    named = {"".join(groups) for text in texts for groups in _NAMED.findall(text)}
    return [
        each
        for each in missing
        if loaded.broken.keys() & {each.file, file_of(each.where)} or each.name in named
    ]


def refuse_watched_files(kept: Sequence[Workflow], loaded: LoadedProject, root: Path) -> None:
    """What lands in a watched folder is never code, but a broken file cannot say that it is one."""
    folders = data_folders(kept, root)
    for name in names_in(loaded.bundle) if folders else ():
        if not folders.isdisjoint((root / name).parents[: -len(root.parts)]):
            problem = (
                f"{name} would be deployed as code, but the workflow of a broken file watches its "
                "folder. Fix that file, or list the folder in .headraceignore."
            )
            raise DefinitionError("\n".join([*loaded.errors_of_broken_files, problem]))
