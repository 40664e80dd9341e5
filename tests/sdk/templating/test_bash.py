"""A substituted value is one piece of text to a real bash, whatever surrounds it."""

import subprocess
from datetime import UTC, datetime

import pytest

from headrace.templating.bash import to_script
from headrace.templating.pieces import evaluate_pieces
from headrace.templating.rendering import render
from headrace_model.errors import BadValue

VALUES = [
    "plain",
    "",
    "007",
    "two  words *",
    'it\'s "quoted" \\ and\nhas lines',
    "$(touch ran) `touch ran` ; touch ran & $HOME",
    "'; touch ran; '",
    '"; touch ran; "',
    "\nEOF\ntouch ran\n",
    "{{ 1 + 1 }} {% raw %}",
    "é ü 日本",
]
COMMANDS = {
    "printf '<%s>' {{ v }}": "<V>",
    "printf '<%s>' a{{ v }}b{{ v }}": "<aVbV>",
    "printf '<%s>' \"a {{ v }} b\"": "<a V b>",
    "printf '<%s>' 'a {{ v }} b'": "<a V b>",
    "printf '<%s>' $'a\\t\\'{{ v }}\\t'": "<a\t'V\t>",
    "printf '<%s>' \"it's {{ v }}\" '\"{{ v }}\"'": '<it\'s V><"V">',
    "printf '<%s>' \"$(printf '%s.' '{{ v }}' {{ v }})\"": "<V.V.>",
    "printf '<%s>' \"`printf '%s.' {{ v }}`\"": "<V.>",
    "# it's {{ v }}\nprintf '<%s>' {{ v }} # don't": "<V>",
    'x={{ v }}; printf \'<%s>\' "$x" "${missing:-{{ v }}}"': "<V><V>",
    "printf '<%s>' \"${{ v }}\" \\{{ v }}": "<$V><\\V>",
    "cat <<EOF\n'{{ v }}' \"{{ v }}\"\nEOF\nprintf '<%s>' '{{ v }}'": "'V' \"V\"\n<V>",
    "cat <<'EOF' | cat\nit's $HOME `x` \\ {{ v }}\nEOF": "it's $HOME `x` \\ V\n",
    'cat <<-"EOF"\n\t<{{ v }}>\n\tEOF': "<V>\n",
    "cat <<EOF\n$(printf '%s.' '{{ v }}')\nEOF": "V.\n",
    "printf '<%s>' \"$(case a in a) printf '%s.' '{{ v }}';; esac)\" '{{ v }}'": "<V.><V>",
    "f() { printf '<%s>' {{ v }}; }; export -f f; bash -c f": "<V>",
    "{% set p %}{{ v }}/{% endset %}printf '<%s>' {{ p | replace('/', '.') }}": "<V.>",
    "cat <<< {{ v }}": "V\n",
    "list=({{ v }} {{ v }}); printf ${#list[@]}": "2",
    "case {{ v }} in {{ v }}) printf '<%s>' '{{ v }}';; esac": "<V>",
    "{% for each in [v, v] %}printf '<%s>' {{ each }};{% endfor %}": "<V><V>",
    "{% macro m(x) %}({{ x }}){% endmacro %}printf '<%s>' {{ m(v) }}": "<(V)>",
}


def bash(command, value, cwd):
    script = to_script(render(command, lambda name: value))
    arguments = ["bash", "-euo", "pipefail", "-c", script.assignments + script.body]
    return subprocess.run(arguments, cwd=cwd, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_a_value_stays_text(command, tmp_path):
    for value in VALUES:
        assert bash(command, value, tmp_path) == COMMANDS[command].replace("V", value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command",
    [
        "echo $(( {{ v }} + 1 ))",
        "n={{ v }}; echo $((n + 1))",
        "[[ {{ v }} -eq 2 ]] && echo 3",
        "[[ -d / &&\n {{ v }} -gt 1 ]] && echo 3",
        "declare -i n={{ v }}+1; echo $n",
        "s=0123; echo ${s:{{ v }}+1}",
        "a=(0 1 3); echo ${a[{{ v }}]}",
    ],
)
def test_arithmetic_takes_numbers_and_refuses_what_bash_would_run(command, tmp_path):
    assert bash(command, 2, tmp_path) == "3\n"
    with pytest.raises(BadValue, match="does arithmetic"):
        bash(command, "PATH[$(touch ran)]", tmp_path)


def test_arithmetic_also_refuses_such_a_value_in_the_environment():
    with pytest.raises(BadValue, match="does arithmetic"):
        to_script(["echo $((N + 1))"], ["PATH[$(touch ran)]"])


def test_a_number_can_end_a_range(tmp_path):
    assert bash("echo {1..{{ v }}} {{ v }}", 3, tmp_path) == "1 2 3 3\n"


def rendered(text, **names):
    return evaluate_pieces(render(text, names.__getitem__))


def test_dates_data_and_types():
    now = datetime(2026, 3, 1, 6, tzinfo=UTC)
    assert rendered("{{ (t - timedelta(days=1)) | ds }} {{ t }}", t=now) == (
        "2026-02-28 2026-03-01T06:00:00+00:00"
    )
    assert rendered("{{ ds_add('2026-03-01', -1) }} {{ (t + duration('2h')).hour }}", t=now) == (
        "2026-02-28 8"
    )
    assert rendered("{{ p.items }} {{ p }}", p={"items": [1, None]}) == (
        '[1,null] {"items":[1,null]}'
    )
    assert rendered("{{ ds_add(d, 1) | ds }} {{ skipped.key }}", d=now.date(), skipped=None) == (
        "2026-03-02 null"
    )
    assert (rendered("{{ v }}", v="007"), rendered("{{ v }}", v=7)) == ("007", 7)


@pytest.mark.parametrize(
    "text",
    [
        "{{ p.missing }}",
        "{{ [p.missing] }} ",
        "{{ p.items }}",
        "{{ 1 + p }}",
        "{{ p.__class__ }}",
        "{{ p.update(a=1) }}",
    ],
)
def test_undefined_names_and_pythons_insides_fail(text):
    with pytest.raises(BadValue, match="cannot be rendered"):
        rendered(text, p={})
