"""What the commands print. It offers all of `formatting`, imported late to keep --help quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace_cli.display.formatting import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        return getattr(import_module("headrace_cli.display.formatting"), name)
