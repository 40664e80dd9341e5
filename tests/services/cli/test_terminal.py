"""What a newcomer meets: help, completion, slips of the finger, Ctrl-C, terminals and pipes."""

import cProfile
import os
import re
import shlex
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from headrace_cli.display import formatting
from headrace_cli.framework import app
from tests.support.paths import CHECKOUT
from tests.support.site import HEADRACE, is_gone

for module in (CHECKOUT / "services/headrace_cli/commands").glob("[a-z]*.py"):
    import_module(f"headrace_cli.commands.{module.stem}")
GROUP = typer.main.get_command(app)


def test_the_overview_has_every_command_once_and_cuts_none_short():
    overview = CliRunner().invoke(app, ["--help"]).output.partition("\n")[2]
    listed = re.findall(r"^  ([a-z][a-z-]*)  ", overview, re.MULTILINE)
    assert sorted(listed) == sorted(GROUP.commands)
    assert "...\n" not in overview


def test_every_command_explains_its_arguments_and_has_an_example_that_parses():
    for name, command in GROUP.commands.items():
        assert [each.name for each in command.params if not each.help] == [], name
        last_line = CliRunner().invoke(app, [name, "--help"]).output.splitlines()[-1]
        label, program, example, *arguments = shlex.split(last_line.partition(" > ")[0])
        assert (label, program, example) == ("Example:", "headrace", name)
        command.make_context(name, arguments)


def test_bash_completes_names_and_a_mistyped_one_gets_a_suggestion(site):
    site.cli("init", site.project)
    site.up()
    run = site.client.start("hello", wait=True).id

    def tab(line, **env):
        script = f"""
            eval "$(_HEADRACE_COMPLETE=source_bash headrace)"
            COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _headrace_completion headrace; echo "${{COMPREPLY[@]}}"
        """
        env["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
        env = os.environ | site.env | env
        done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
        assert done.stderr == ""
        return done.stdout.split()

    assert tab("headrace backf") == ["backfill"]
    assert tab("headrace start he") == ["hello"]
    assert tab("headrace show ''") == [run]
    assert tab(f"headrace logs {run} g") == ["greet"]
    assert tab("headrace start he", HEADRACE_BUS=str(site.folder / "none")) == []

    slips = site.cli("emit", "word_count", env={"HEADRACE_BUSS": "x", "HEADRACE_TASK": "y"})
    assert [line.rpartition(". ")[2] for line in slips.stderr.splitlines()] == [
        "Did you mean HEADRACE_BUS?",
        "Did you mean 'word_counts'?",
    ]
    assert site.cli("emit", "word_counts").stderr == ""
    assert "Did you mean 'failed'?" in site.cli("runs", "--state", "faild", status=2).stderr


def test_a_mistyped_name_or_option_in_a_workflow_file_gets_a_suggestion(site):
    site.write("a.py", "from headrace import Assett")
    site.write("b.py", "import headrace\nheadrace.Corn('@daily')")
    site.write("c.py", "from headrace import FileArrival\nFileArrival('in', patern='*')")
    assert site.json("validate", site.project, status=2)["errors"] == [
        "a.py:1: headrace has no 'Assett'. Did you mean 'Asset'?",
        "b.py:2: headrace has no 'Corn'. Did you mean 'Cron'?",
        "c.py:2: FileArrival has no option 'patern'. Did you mean 'pattern'?",
    ]


INTERRUPTED = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
module = sys.argv.pop()
def interrupt(event, arguments):
    if event == "import" and arguments[0] == module:
        os.kill(os.getpid(), signal.SIGINT)
sys.addaudithook(interrupt)
from headrace_cli.app import main
main()
"""


@pytest.mark.parametrize("module", ["typer", "uvloop", "headrace.loaders.project"])
def test_ctrl_c_while_starting_prints_nothing(site, module):
    command = [sys.executable, "-c", INTERRUPTED, "validate", site.project, module]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.returncode in (130, -signal.SIGINT)


def test_output_that_cannot_be_written_is_one_message():
    with open(os.devnull) as read_only:
        command = [*HEADRACE, "next", "@daily"]
        done = subprocess.run(command, stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (3, "error: [Errno 9] Bad file descriptor\n")


def test_a_narrow_terminal_cuts_no_id_short(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    formatting.print_table(
        ("RUN", "WORKFLOW", "WHY"), [("8ce4f6e1789fc095", "fetch_articles", "x")]
    )
    assert "8ce4f6e1789fc095  fetch_articles  x" in capsys.readouterr().out


def test_a_table_lines_up_wide_letters_and_wraps_only_its_last_column(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "38")
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("LINES", "25")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    rows = [("東京", "", "It waits for a slot in the pool bank."), ("a\nb", "x", "")]
    formatting.print_table(("KEY", "TO", "WHY"), rows)
    assert capsys.readouterr().out.splitlines() == [
        "KEY   TO  WHY",
        "東京      It waits for a slot in the",
        "          pool bank.",
        "a     x",
        "b",
    ]


def test_a_cell_of_a_long_table_takes_few_calls(capsys):
    rows = [(f"{n:016x}", "ingest", formatting.state("success"), "manual") for n in range(500)]
    with cProfile.Profile() as profile:
        formatting.print_table(("RUN", "WORKFLOW", "STATE", "STARTED BY"), rows)
    assert len(capsys.readouterr().out.splitlines()) == 501
    assert sum(each.callcount for each in profile.getstats()) < 100 * 4 * len(rows)


def test_a_long_error_takes_one_row_of_a_runs_table():
    task = SimpleNamespace(
        **dict.fromkeys(("result", "reason", "started_at", "ended_at", "items")),
        state="failed",
        attempts=1,
        error="Invalid input.\nPossible fixes:\n* many",
    )
    assert [row[-1] for row in formatting._task_rows("load", task)] == ["Invalid input. ..."]


def test_tasks_run_and_time_out_without_the_calls_that_only_linux_has(site):
    (site.folder / "sitecustomize.py").write_text(
        "import types, headrace_events.system.linux as linux\n"
        "linux.sys = types.SimpleNamespace(platform='darwin')\n"
    )
    document = site.run(
        """
        @task
        def platform():
            from headrace_events.system import linux
            return linux.sys.platform

        @workflow
        def flow(): platform() >> shell("sleep 600 & wait", name="stuck", timeout=0.2)
        """,
        status=1,
        env={"PYTHONPATH": str(site.folder)},
    )
    assert document["tasks"]["platform"]["result"] == "darwin"
    assert document["tasks"]["stuck"]["state"] == "timed_out"


def test_ctrl_c_while_a_project_loads_prints_nothing_and_leaves_nothing(site):
    loading = site.gate("loading")
    site.define("mark(os.getpid()); gate('loading')")
    with subprocess.Popen(
        [*HEADRACE, "validate", site.project],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        loading.wait_for_task()
        assert os.getpgid(int(site.marks()[0])) != process.pid
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("", 130)
    assert is_gone(site.marks()[0])
    loading.open()
