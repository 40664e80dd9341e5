"""How a command line is read. A mistake is exit status 2, with nothing on standard output."""

import json
import shlex
from importlib.metadata import version

import pytest


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("strat report", "Did you mean 'start'"),
        ("start", "Missing argument"),
        ("start report --wiat", "--wait"),
        ("start report -p rows", "-p takes NAME=VALUE, not 'rows'."),
        ("start report -p rows=1 -p rows=2", "The parameter 'rows' is given twice."),
        ("start report --at 2026-03-01 --at 2026-03-02", "--at is given twice"),
        ("emit orders --data {rows:1}", "--data must be JSON"),
        ("next '0 0 30 2 *'", "never fires"),
        ("next '0 0 12 30 2 ?'", "never fires"),
        ("runs --limit -1", "--limit"),
        ("mark 3f2a load failed", "'success', 'skipped'"),
        ("rerun report build --from 2026-03-01", "Give both --from and --to"),
        ("discard ingest", "Give either the ids of events, or --all."),
        ("discard ingest a --all", "Give either the ids of events, or --all."),
        ("variables set region", "Write: variables list"),
        ("token revoke ci --role admin", "Write: token list"),
    ],
)
def test_a_mistake_is_found_before_any_installation_is_needed(cli, line, message):
    out, err = cli(*shlex.split(line), status=2)
    assert message in err
    assert out == ""


def test_a_parameter_that_is_too_deep_or_a_name_that_is_not_utf_8_is_one_message(site):
    site.define("@workflow\ndef flow(rows: list = []): empty('a')")
    site.client.deploy(site.project)
    deep = site.cli("start", "flow", "-p", f"rows={'[' * 5000}", status=2)
    assert "nested too deeply" in deep.stderr
    assert site.cli("start", "a\udcff", status=2).stderr == "error: b'a\\xff' is not UTF-8 text.\n"


def test_the_version(cli):
    assert cli("--version").out == f"headrace {version('headrace')}\n"


def test_no_installation_is_status_3_and_none_is_made(cli, tmp_path):
    out, err = cli("runs", status=3)
    assert (out, err[:7]) == ("", "error: ")
    assert not (tmp_path / ".headrace").exists()


def test_the_bus_option_wins_over_the_variable(cli, client, monkeypatch):
    monkeypatch.setenv("HEADRACE_BUS", "elsewhere")
    cli("workflows", status=3)
    assert len(json.loads(cli("workflows", "--bus", ".bus", "--json").out)) == 3


def test_a_mistyped_variable_is_one_warning(cli, client, monkeypatch):
    monkeypatch.setenv("HEADRACE_NAMESPAEC", "other")
    (warning,) = cli("runs").err.splitlines()
    assert warning.startswith("warning: ")
    assert "HEADRACE_NAMESPACE" in warning


def test_parameters_are_read_by_type_and_may_hold_an_equals_sign(cli, client):
    out, _ = cli("start", "report", "-p", "region=a=1", "-p", "rows=7", "--wait", "--json")
    assert json.loads(out)["params"] == {"region": "a=1", "rows": 7}


def test_a_variable_is_text_unless_it_is_given_as_json(cli, client):
    cli("variables", "set", "text", "007")
    cli("variables", "set", "number", "7", "--json")
    assert client.variables() == {"text": "007", "number": 7}
    assert cli("variables", "get", "TEXT").out == "007\n"
    assert cli("variables", "get", "text", "--json").out == '"007"\n'
