"""The list of commands in `headrace --help`."""

from typing import Any

from typer.core import TyperGroup

# The modules of `commands/` whose commands each section lists, in the order of their definitions.
SECTIONS = {
    "Write": ("development",),
    "Deploy": ("deployment", "variables", "tokens"),
    "Look at runs": ("runs",),
    "Look at the installation": ("installation", "doctor"),
    "Back up and move": ("backups",),
    "Steer": ("operations",),
    "Run again": ("repair", "debugging"),
}


class Overview(TyperGroup):
    """Lists commands by purpose, each with the whole of its first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, modules in SECTIONS.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(200))
                for module in modules
                for name, command in self.commands.items()
                if command.callback.__module__ == f"headrace_cli.commands.{module}"
            ]
            with formatter.section(title):
                formatter.write_dl(rows)
