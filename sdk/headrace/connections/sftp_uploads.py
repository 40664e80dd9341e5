"""Puts an uploaded file in the place of its target, on any SFTP server."""

from typing import Any

from headrace.execution.cleanup import unless_finished


def replace(client: Any, temporary: str, target: str) -> None:
    """Only OpenSSH's extension is sure to replace a file. Without it, the old one moves aside."""
    for rename in (client.posix_rename, client.rename):
        try:
            rename(temporary, target)
            return
        except TimeoutError:  # no refusal: the server may still do it
            raise
        except OSError as error:  # servers agree on no code for "unsupported" or "it exists"
            refusal = error
    if not _exists(client, target):
        raise refusal
    _replace_in_steps(client, temporary, target)


def _replace_in_steps(client: Any, temporary: str, target: str) -> None:
    backup = f"{temporary.removesuffix('.part')}.old"
    print(f"Moving the old file to {backup} until the new one is in place.", flush=True)
    with unless_finished(lambda: _exists(client, target) or client.rename(backup, target)):
        client.rename(target, backup)
        client.rename(temporary, target)
    try:
        client.remove(backup)
    except OSError as error:  # the copy itself is done
        print(f"Could not remove {backup}: {error}")


def _exists(client: Any, path: str) -> bool:
    try:
        client.stat(path)
    except FileNotFoundError:
        return False
    return True
