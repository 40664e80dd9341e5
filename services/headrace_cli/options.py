"""The options and arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from headrace_cli import completion

ProjectPath = Annotated[Path, typer.Argument(help="A workflow or job file, or a folder of them.")]
Run = Annotated[
    str, typer.Argument(help="A run's id, or the start of it.", autocompletion=completion.runs)
]
Workflow = Annotated[
    str, typer.Argument(help="A deployed workflow.", autocompletion=completion.workflows)
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Params = Annotated[
    list[str] | None, typer.Option("--param", "-p", metavar="NAME=VALUE", help="Set a parameter.")
]
BundleVariables = Annotated[
    list[str] | None,
    typer.Option("--var", metavar="NAME=VALUE", help="Set a Databricks bundle's variable."),
]
At = Annotated[str | None, typer.Option(metavar="TIME", help="The run's logical time.")]
Key = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="Whom or what the run is about.")
]
Partition = Annotated[
    str | None, typer.Option("--partition", metavar="PARTITION", help="Such as a date.")
]
Files = Annotated[
    list[str] | None, typer.Option("--file", metavar="FILE", help="As if this file had arrived.")
]
Events = Annotated[
    list[str] | None,
    typer.Option("--event", metavar="JSON", help="As if an event with this data had come."),
]
Target = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of headrace.toml or a Databricks bundle.")
]
AllowIncomplete = Annotated[
    bool, typer.Option("--allow-incomplete", help="Run a roll-up that lacks parts.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Until the run has ended.")]
Limit = Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="The most to list.")]
Slots = Annotated[int | None, typer.Option(metavar="N", help="How many tasks run at once.")]
ProjectName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the folder's name.")
]

# The filters of `runs`, which `cancel` and `repair` take too.
States = Annotated[list[str] | None, typer.Option(help="Only these; can be repeated.")]
Tag = Annotated[str | None, typer.Option(help="Only workflows with this tag.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="Requested from then.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Requested up to then.")]
LogicalDate = Annotated[str | None, typer.Option(help="With this logical date.")]
OfBackfill = Annotated[str | None, typer.Option(metavar="ID", help="Of this backfill.")]
OfKey = Annotated[str | None, typer.Option("--key", metavar="KEY", help="With this key.")]
OfPartition = Annotated[
    str | None, typer.Option("--partition", metavar="PARTITION", help="Of this partition.")
]
OfProject = Annotated[str | None, typer.Option(metavar="NAME", help="Of this project.")]
WithParams = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="Only runs with this value."),
]

OneRun = Annotated[
    str | None,
    typer.Argument(help="A run's id, or the start of it.", autocompletion=completion.runs),
]
ManyRuns = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="All its runs that match the filters, in place of one run.",
        autocompletion=completion.workflows,
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count the runs that match.")]
