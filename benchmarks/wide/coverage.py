"""Which of the declared verbs, commands and pages no case times."""

import pkgutil
import re
from importlib import import_module

import typer

from benchmarks.wide.cases import CASES, UNTIMED
from headrace.client.verb_decorator import Verb
from headrace.client.verbs import Verbs
from headrace_cli import commands
from headrace_cli.framework import app
from headrace_console import pages


def forgotten():
    timed = {name for it in CASES if it.call for name in (re.split("[ ,]", it.name)[0], *it.also)}
    timed |= {f"headrace {it.command.split()[0]}" for it in CASES if it.command}
    paths = [it.page.partition("?")[0] for it in CASES if it.page]
    unseen = [it.path for it in _page_routes() if not any(map(it.path_regex.match, paths))]
    return [*sorted({*_verbs(), *_commands()} - timed - UNTIMED.keys()), *unseen]


def _verbs():
    """A private verb is the route of a public one."""
    members = (each for group in Verbs.__mro__ for each in vars(group).items())
    return [name for name, it in members if isinstance(it, Verb) and not name.startswith("_")]


def _commands():
    _modules_of(commands)  # importing one registers its commands
    return [f"headrace {name}" for name in typer.main.get_command(app).commands]


def _page_routes():
    return [
        route for it in _modules_of(pages) if hasattr(it, "router") for route in it.router.routes
    ]


def _modules_of(package):
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return [import_module(each.name) for each in found]
