"""The samples on the manual's pages work."""

import json
import re
import shlex
import tomllib

import pytest
import typer

from headrace_cli.app import add_commands
from headrace_cli.framework import app
from headrace_events.config.databricks import checked_table
from headrace_events.config.settings import parse_setting
from tests.docs.pages import MANUAL, blocks_in, name_of
from tests.docs.samples import pages_with_python, run_samples

TYPED = re.compile(r"(?:^|\$ |\$\(|run: |=\S+ )headrace ([a-z].*)", re.MULTILINE)


@pytest.mark.parametrize("page", pages_with_python(airflow=False), ids=name_of)
def test_the_python_on_a_page_runs(site, page):
    run_samples(site, page)


def blocks_of(*languages):
    return [(page, it) for page in MANUAL for it in blocks_in(page.read_text(), *languages)]


def test_each_block_says_what_language_it_is():
    known = ("python", "sh", "console", "toml", "json", "yaml", "sql", "diff", "csv", "text")
    assert [name_of(page) for page, block in blocks_of() if block.language not in known] == []


def test_each_command_has_options_that_exist():
    add_commands()
    commands = typer.main.get_command(app).commands
    for page, block in blocks_of("sh", "console", "yaml"):
        for line in re.findall(TYPED, block.text.replace("\\\n", " ")):
            name, *arguments = shlex.split(re.split(r" [|>&;]|\)", line)[0], comments=True)
            assert name in commands, f"{name_of(page)}: {line}"
            try:
                commands[name].make_context(name, arguments)
            except Exception as error:
                pytest.fail(f"{name_of(page)}: {line}: {error}")


def test_each_setting_exists_and_takes_the_value_shown():
    for page, block in blocks_of("toml"):
        settings = tomllib.loads(block.text)
        if not isinstance(settings.get("project"), dict) and "tool" not in settings:  # pyproject
            for table in (*settings.pop("targets", {}).values(), settings):
                checked_table(table.pop("databricks", {}), page.parent, name_of(page))
                for name, value in table.items():
                    parse_setting(name, value, f"{name_of(page)}: {name}")


def test_json_is_json():
    for _, block in blocks_of("json"):
        json.loads(block.text)
