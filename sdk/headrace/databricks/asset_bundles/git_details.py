"""The values of `${bundle.git.*}`, from the checkout that holds the bundle."""

import re
from pathlib import Path

from headrace.extending import CommandFailed
from headrace.kinds.scripts.git_source import run_git
from headrace_model.errors import UsageError

GIT_COMMANDS = {
    "origin_url": ("config", "--get", "remote.origin.url"),
    "commit": ("rev-parse", "--verify", "HEAD"),
    "branch": ("symbolic-ref", "--short", "HEAD"),
    "actual_branch": ("symbolic-ref", "--short", "HEAD"),
    "bundle_root_path": ("rev-parse", "--show-prefix"),
}
# CI systems put a token in the origin's URL. An SSH user's name is no secret.
_LOGIN = re.compile(r"(?<=://)[^/]*:[^/]*@|(?:(?<=http://)|(?<=https://))[^/]*@", re.IGNORECASE)


def git_detail(folder: Path, name: str) -> str:
    """Empty where git has no answer, as outside a checkout or on a detached HEAD."""
    try:
        answer = run_git("-C", str(folder), *GIT_COMMANDS[name]).strip()
    except (CommandFailed, UsageError):
        return ""
    return (answer.rstrip("/") or ".") if name == "bundle_root_path" else _LOGIN.sub("", answer)
