"""Code that a runner fetches from git. All tasks of a run fetch the same commit."""

import os
import re
import subprocess
from functools import partial
from pathlib import Path

from headrace.extending import Call, CommandFailed, checks
from headrace_model.errors import BadValue, UsageError


def require_plain_url(url: str) -> None:
    instead = "Leave it out, and give the runners' git its credentials."
    if re.match(r"https?://[^/]*@", url, re.IGNORECASE):
        raise UsageError(f"A login in git_url would be stored on the bus. {instead}")
    checks.refuse_password_in([url], instead)
    if url.startswith("-") or re.match(r"\w+::", url):
        raise UsageError(f"{url!r:.80} is not the URL of a repository.")


def commit_of(url: str, ref: str) -> str:
    """`ref` is a branch or tag in full, or else a commit already."""
    if not ref.startswith("refs/"):
        return ref
    lines = run_git("ls-remote", "--", url, ref, f"{ref}^{{}}").splitlines()
    commits = {name: commit for commit, name in map(str.split, lines)}
    if not (commit := commits.get(f"{ref}^{{}}") or commits.get(ref)):
        raise BadValue(f"The repository {url} has no {ref}.")
    return commit


def code_root(call: Call) -> Path:
    """The folder that the task's paths start from: its checkout, or else the shipped files."""
    if (url := call.task.config.get("repository")) is None:
        return call.context.code_dir
    if not (commit := call.input("commit")):
        raise BadValue(f"No commit of {url} was found: see the task git_source:commit.")
    folder = call.context.work_dir.parent / "checkout"
    run_git("init", "--quiet", str(folder))
    git = partial(run_git, "-C", str(folder))
    origin = os.path.abspath(url) if os.path.isdir(url) else url
    try:
        git("fetch", "--quiet", "--depth=1", "--", origin, commit)
    except CommandFailed:  # a short id cannot be asked for, and some servers give only refs
        git("fetch", "--quiet", "--tags", "--", origin, "refs/heads/*:refs/remotes/origin/*")
    git("checkout", "--quiet", "--detach", commit)
    return folder


def run_git(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
        )
    except FileNotFoundError:
        raise UsageError("git_source needs git, which is not installed on this runner.") from None
    if done.returncode:
        raise CommandFailed(f"git failed: {' '.join(done.stderr.split())}", done.returncode)
    return done.stdout
