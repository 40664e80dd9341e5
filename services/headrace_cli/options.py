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
TaskOrItem = Annotated[str, typer.Argument(help="A task or item.", autocompletion=completion.tasks)]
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
    str | None,
    typer.Option(
        "--partition", metavar="PARTITION", help="The partition that it is for, such as 2026-03-01."
    ),
]
Files = Annotated[
    list[str] | None,
    typer.Option("--file", metavar="FILE", help="Run as if this file had arrived."),
]
Events = Annotated[
    list[str] | None,
    typer.Option("--event", metavar="JSON", help="Run as if an event with this data had come."),
]
Target = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Use this target of headrace.toml or of a Databricks bundle."
    ),
]
AllowIncomplete = Annotated[
    bool, typer.Option("--allow-incomplete", help="Run a roll-up that lacks parts.")
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the run has ended, and show it.")]
Limit = Annotated[int, typer.Option(min=0, max=10**9, metavar="N", help="List at most this many.")]
Slots = Annotated[int | None, typer.Option(metavar="N", help="How many tasks run at once.")]
ProjectName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The project's name. By default, it is the folder's."),
]

# The filters of `runs`, which `cancel` and `repair` take too.
States = Annotated[
    list[str] | None,
    typer.Option("--state", metavar="STATE", help="Only runs in this state. Can be repeated."),
]
Tag = Annotated[
    str | None, typer.Option("--tag", metavar="TAG", help="Only runs of workflows with this tag.")
]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="Only runs requested at or after this time.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Only runs requested at or before this time.")
]
LogicalDate = Annotated[
    str | None, typer.Option("--date", metavar="DATE", help="Only runs with this logical date.")
]
OfBackfill = Annotated[str | None, typer.Option(metavar="ID", help="Only runs of this backfill.")]
OfKey = Annotated[str | None, typer.Option("--key", metavar="KEY", help="Only runs with this key.")]
OfPartition = Annotated[
    str | None,
    typer.Option("--partition", metavar="PARTITION", help="Only runs of this partition."),
]
OfProject = Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this project.")]
WithParams = Annotated[
    list[str] | None,
    typer.Option(
        "--param", "-p", metavar="NAME=VALUE", help="Only runs whose parameter has this value."
    ),
]

OneRun = Annotated[
    str | None,
    typer.Argument(help="A run's id, or the start of it.", autocompletion=completion.runs),
]
ManyRuns = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Act on all runs of this workflow that match the filters.",
        autocompletion=completion.workflows,
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count the runs that match.")]
