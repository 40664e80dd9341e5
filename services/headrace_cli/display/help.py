"""The list of commands in `headrace --help`."""

from typing import Any

from typer.core import TyperGroup

SECTIONS = {
    "Write": ("init", "validate", "run", "next"),
    "Deploy": ("up", "deploy", "serve", "variables", "token"),
    "Look at runs": ("runs", "show", "logs", "watch", "why"),
    "Look at the installation": (
        *("status", "workflows", "assets", "runners", "pending", "dead-letters", "audit"),
    ),
    "Steer": ("start", "emit", "cancel", "approve", "pause", "resume", "discard", "prune"),
    "Run again": ("repair", "rerun", "mark", "backfill", "replay"),
}


class Overview(TyperGroup):
    """Lists commands by purpose, each with the whole of its first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(200))
                        for name in names
                    ]
                )
