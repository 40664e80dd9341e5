"""What shows that a file is whole. File triggers and `wait_for_file` share these rules."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase, translate

# The defaults of `settle`. The long one is for files whose writers cannot be detected.
SHORT_SETTLE_SECONDS = 2
LONG_SETTLE_SECONDS = 60

# Spark and Hadoop keep these until all of a job's files are in place.
_JOB_FOLDERS = ("_temporary", "__magic", "__magic_job-*")
_TEMPORARY_NAMES = (
    *(".*", "~$*", "*~", "*.tmp", "*.temp"),
    *("*.part", "*.partial", "*.filepart", "*.inprogress", "*.uploading", "*.gstmp"),
    *("*.download", "*.crdownload", "*.crswap"),  # browsers
    *("*._COPYING_", "_tmp.*", "_task_tmp.*", *_JOB_FOLDERS),  # Hadoop
)
_TEMPORARY_NAME = re.compile("|".join(map(translate, _TEMPORARY_NAMES)), re.IGNORECASE)


def is_temporary(name: str, patterns: Iterable[str] = ()) -> bool:
    """Not if one of the user's `patterns` asks for such names, as `*.partial` does."""
    return bool(_TEMPORARY_NAME.match(name)) and not any(
        _TEMPORARY_NAME.match(pattern) and fnmatchcase(name, pattern) for pattern in patterns
    )


def is_job_folder(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _JOB_FOLDERS)


def shows_only_whole_files(url: str) -> bool:
    """Not Azure, whose data lakes show a file while it is appended to."""
    return url.partition("://")[0] in ("s3", "s3a", "gs", "gcs")
