"""What all commands share: the app, their client, and running them as coroutines."""

import inspect
import os
import signal
import sys
import warnings
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer
from typer.core import TyperCommand, TyperOption

from headrace_cli.display.help import Overview
from headrace_model.errors import UsageError

if TYPE_CHECKING:
    from headrace.client.async_client import AsyncClient

RUN_FAILED, BAD_USAGE, UNREACHABLE, INTERRUPTED = 1, 2, 3, 130

app = typer.Typer(
    cls=Overview,
    help="An event-driven workflow orchestrator. Start with: headrace init",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

_BUS_OPTIONS = [
    inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[str | None, typer.Option(metavar=metavar, help=help)],
    )
    for name, metavar, help in (
        ("bus", "BUS", "A folder, or kafka://host:port. Default: .headrace"),
        ("namespace", "NAME", "The prefix of the topics. Default: headrace"),
        ("target", "NAME", "Use this target of headrace.toml or of a Databricks bundle."),
        ("url", "URL", "Go through this console, with the token in HEADRACE_TOKEN."),
    )
]


class _StrictCommand(TyperCommand):
    """Refuses a second value for an option that takes one, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = [] if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[2]
        for each in given:
            takes_one = isinstance(each, TyperOption) and not (each.multiple or each.is_flag)
            if takes_one and given.count(each) > 1:
                raise UsageError(f"{each.opts[0]} is given twice, and takes one value.")
        return super().parse_args(ctx, args)


Client: TypeAlias = "AsyncClient"
Flags = dict[str, Any]  # the values of --bus, --namespace and --target
Command = Callable[..., Coroutine[Any, Any, None]]


def command(example: str) -> Callable[[Command], Command]:
    """Register a coroutine, under the first word of its example.

    A first parameter named `client` gets a client, and adds --bus, --url and the like. A command
    that runs services takes those options as `flags` instead, without --url.
    """

    def register(function: Command) -> Command:
        signature = inspect.signature(function)
        own = [
            each for each in signature.parameters.values() if each.name not in ("client", "flags")
        ]
        takes_client = "client" in signature.parameters
        has_flags = takes_client or "flags" in signature.parameters
        added = [it for it in _BUS_OPTIONS if takes_client or it.name != "url"] if has_flags else []

        async def call(arguments: dict[str, Any]) -> None:
            if not has_flags:
                return await function(**arguments)
            flags = {each.name: arguments.pop(each.name) for each in added}
            if not takes_client:
                return await function(flags, **arguments)
            from headrace.client.async_client import AsyncClient

            async with AsyncClient(**flags) as client:
                return await function(client, **arguments)

        def run(**arguments: Any) -> None:
            import uvloop

            _warn_of_mistyped_variables()
            try:
                uvloop.run(_until_interrupted(call(arguments)))
                sys.stdout.flush()
            except BrokenPipeError:  # as in `headrace logs RUN | head`
                discard_output()

        parameters = own + added
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        run.__module__ = function.__module__  # which gives its section in --help
        epilog = f"\b\nExample: headrace {example}"  # \b keeps it on one line, to be copied
        name = example.split()[0]
        app.command(name, cls=_StrictCommand, help=function.__doc__, epilog=epilog)(run)
        return function

    return register


async def _until_interrupted(call: Coroutine[Any, Any, None]) -> None:
    """Ctrl-C unwinds the command. Before, after and the second time, it ends the process."""
    import asyncio

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        work.get_loop().call_soon_threadsafe(work.cancel)

    work = asyncio.create_task(call)
    previous = signal.getsignal(signal.SIGINT)
    if previous is signal.SIG_DFL:  # as `main` leaves it, unless we were told to ignore it
        signal.signal(signal.SIGINT, interrupt)
    try:
        await work
    except asyncio.CancelledError:
        if not work.cancelling():
            raise
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(INTERRUPTED)  # a thread that was cut short would complain of the closed loop
    finally:
        signal.signal(signal.SIGINT, previous)


def _warn_of_mistyped_variables() -> None:
    from headrace_events.config.loading import MistypedSetting, mistyped_variables

    warn(*mistyped_variables())
    warnings.simplefilter("ignore", MistypedSetting)  # or a client would say it again


def warn(*messages: object) -> None:
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)


def warn_of_broken_files(errors: list[str]) -> None:
    if errors:
        warn("\n".join(["Files that do not load are left out.", *errors]))


def discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"headrace {version('headrace')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def pairs(texts: list[str] | None, option: str = "-p") -> dict[str, str]:
    given: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{option} takes NAME=VALUE, not {text!r}.")
        if name in given:
            raise UsageError(
                f"The {'parameter' if option == '-p' else 'variable'} {name!r} is given twice."
            )
        given[name] = value
    return given


def parse_json(text: str, what: str) -> object:
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"""{what} must be JSON, such as '{{"rows": 12}}': {error}.""") from None
