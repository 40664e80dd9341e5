"""Ships the data files that a project reads as it is loaded, since each worker loads it too."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from headrace.bundles.selection import select_files
from headrace_events.config.secret_store import SecretStore
from headrace_events.config.settings import Settings
from headrace_model import limits

# Nobody asked for these files to go on the bus, so any doubt keeps one off it.
_CREDENTIAL = re.compile(
    r"://[^/\s:]*:[^/\s]+@|PRIVATE KEY-----"
    r"|(passw(or)?d|secret|token|(api|access|account|private)[_-]?key)"
    r"[\"']?[ \t]*[:=][ \t]*[\"']?[^\s\"'$]",
    re.IGNORECASE,
)
_NAME_OF_A_CREDENTIAL = re.compile(
    r"passw|secret|token|credential|\.(env|key|pem|p12|pfx|jks|keytab|tfstate(\.backup)?)$", re.I
)
_IGNORED = "it is ignored. To ship it, add it to .headraceignore with a '!' in front"


def add_files_read(
    path: Path,
    root: Path,
    files: Sequence[Path],
    read: Collection[Path],
    watched: Collection[Path],
    settings: Settings,
) -> tuple[list[Path], list[str]]:
    """`files` with those of `read` that may go, and a warning for each that may not."""
    wanted = sorted(
        file
        for file in set(read).difference(files)
        if (root / file).is_file() and not any(each in watched for each in (root / file).parents)
    )
    if not wanted:
        return list(files), []
    allowed = set(select_files(path, (), watched, wanted, within=()))
    room = room_beside(root, files)
    shipped, warnings = list(files), []
    for file in wanted:
        if why := why_not_shipped(root, file, room, settings) if file in allowed else _IGNORED:
            warnings.append(
                f"{file} is read as the project is loaded, but is not shipped, as {why}."
            )
        else:
            shipped.append(file)
            room -= (root / file).stat().st_size
    return sorted(shipped), warnings


def room_beside(root: Path, files: Collection[Path]) -> int:
    """The bytes left for files that the `include` setting does not name."""
    return limits.BUNDLE_BYTES // 2 - sum((root / file).stat().st_size for file in files)


def why_not_shipped(root: Path, file: Path, room: int, settings: Settings) -> str | None:
    if (root / file).stat().st_size > room:
        return "it is large. To ship it, name it in `include`"
    if _may_hold_credential(root, file, settings):
        return "it may hold a credential. If it does not, name it in `include`"
    return None


def _may_hold_credential(root: Path, file: Path, settings: Settings) -> bool:
    text = (root / file).read_text(errors="replace")
    return bool(
        _NAME_OF_A_CREDENTIAL.search(str(file))
        or _CREDENTIAL.search(text)
        or SecretStore(settings).available_masker().finds(text)
    )
