"""No message that a form can be refused with names a flag of the command line."""

import ast
import re

from headrace_console.wording import refusal_for_a_page, without_commands
from tests.support.paths import CHECKOUT

BEHIND_FORMS = [
    "sdk/headrace/client/backfill*.py",
    "sdk/headrace/client/roll_up_parts.py",
    *(f"sdk/headrace/client/verbs/{it}.py" for it in ("backfills", "repairs", "runs", "starts")),
    "services/headrace_planner/core/*.py",
]


def texts_in(tree):
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(it.value if isinstance(it, ast.Constant) else "x" for it in node.values)
        elif isinstance(node, ast.Constant) and " " in str(node.value):
            yield str(node.value)
        else:
            yield from texts_in(node)


def test_every_flag_is_reworded():
    files = [file for pattern in BEHIND_FORMS for file in CHECKOUT.glob(pattern)]
    texts = [text for file in files for text in texts_in(ast.parse(file.read_text()))]
    with_flags = [text for text in texts if re.search(r"--\w", text)]
    assert with_flags
    reworded = map(refusal_for_a_page, with_flags)
    assert [text for text in reworded if re.search("--|[Pp]ass “", text)] == []


def test_the_flags_in_a_tasks_error_stay():
    assert without_commands("rsync: unknown option --from") == "rsync: unknown option --from"


def test_a_repair_that_a_later_run_supersedes_is_refused_without_a_command():
    refusal = "start anew with the same parameters and input: headrace start hourly --key a"
    assert refusal_for_a_page(refusal) == "start anew with the same parameters and input."
