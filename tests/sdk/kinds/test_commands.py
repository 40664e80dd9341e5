"""What passes between a task and the program that it runs."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from headrace import context, jar, notebook, shell, task, workflow
from headrace.execution import commands
from headrace.extending import run_command
from headrace_model.spec import SPEC_FORMAT
from tests.support.one_task import error, mistake, result, run_of


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("printf %049153d 0", "that 'shell' printed is over 48 KiB"),
        (r"printf 'caf\xe9'", "that 'shell' printed is not UTF-8 text"),
        ("echo /srv/{{ secret('db') }}", "was masked"),
    ],
)
def test_a_last_line_that_cannot_be_kept_fails_only_the_task_that_takes_it(command, says):
    take = task(lambda line: line, name="take")
    tasks = run_of(lambda: take(shell(command)), secrets={"db": "hunter2"}).tasks
    assert (tasks["shell"].state, tasks["take"].state) == ("success", "failed")
    assert says in tasks["take"].error


def test_a_process_substitution_finishes_before_the_task_does(monkeypatch):
    result(lambda: shell("echo whole > >(exec > out; sleep 0.2; cat)"))
    assert Path("out").read_text() == "whole\n"
    assert result(lambda: shell("exec > >(sleep 0.2; tee log); echo last")) == "last"
    monkeypatch.setattr(commands, "_WAIT_SECONDS", 0.05)
    assert "was still running" in error(lambda: shell("true > >(sleep 2)"))
    assert result(lambda: shell("sleep 2 >/dev/null & echo '3>(1)' # >(")) == "3>(1)"


@pytest.mark.parametrize(("number", "name"), [(9, "SIGKILL"), (40, "signal 40")])
def test_the_error_says_which_signal_killed_a_command(number, name):
    assert error(lambda: shell(f"kill -{number} $$")) == f"The command was killed by {name}."


def test_the_longest_last_line_is_kept_whole():
    assert result(lambda: shell("seq 30000; printf '%049152d\\n' 0")) == "0" * 49152


def test_a_plug_in_gets_the_last_line_as_it_was_printed_or_an_error():
    def printing(command):
        return task(lambda: run_command(["bash", "-c", command], context()), name="plugin")

    with redirect_stdout(io.StringIO()):
        assert result(printing("seq 9; printf '%0200000d\\n' 0")) == "0" * 200_000
        assert "is over 16 MiB" in error(printing("printf %016777217d 0"))
        assert "not valid Unicode" in error(printing(r"printf 'caf\xe9'"))


def test_output_needs_no_stream_of_bytes():
    with redirect_stdout(io.StringIO()) as output:
        assert result(lambda: shell("echo é")) == "é"
    assert output.getvalue() == "é\n"


def test_a_name_in_using_hides_a_built_in_one():
    using = {"namespace": "prod", "duration": 5}
    assert result(lambda: shell("echo {{ namespace }} {{ duration }}", using=using)) == "prod 5"


def test_a_jar_gets_secrets_only_through_its_environment(monkeypatch):
    Path("app.jar").touch()
    assert "Pass it in env=" in mistake(lambda: jar("app.jar", ["{{ secret('db') }}"]))
    Path("bin").mkdir()
    Path("bin/java").write_text('#!/bin/sh\necho "${#TOKEN}"')
    Path("bin/java").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(Path.cwd()))
    env = {"TOKEN": "{{ secret('db') }}"}
    assert result(lambda: jar("app.jar", env=env), secrets={"db": "hunter2"}) == "7"


def test_a_spec_is_written_in_the_current_format():
    flow = workflow(lambda: shell("true"), name="flow")
    assert flow.build(str(Path.cwd()), "flows.py").spec.format == SPEC_FORMAT


def test_a_notebooks_connection_is_the_name_of_a_secret():
    said = mistake(lambda: notebook("a.ipynb", connection="postgresql://me:hunter2@db/shop"))
    assert "not its value" in said
    assert "hunter2" not in said
