"""Rewords a service's message for a page, which has fields and buttons in place of flags."""

import re

# The label of the field that stands for each flag.
LABELS = {
    "allow-incomplete": "Even if parts are missing",
    "from": "From",
    "include-succeeded": "Also run times that have succeeded",
    "missing": "Only periods that its outlets lack",
    "original-code": "Use the code that the run had",
    "period": "Period",
    "segment": "Segment",
    "to": "To",
}
_COMMANDS = {
    r" `headrace runs` lists them\.": "",
    r" Run: headrace pending .+": "",
    r"Run: headrace resume .+": "Resume it on its page.",
    r"with: headrace cancel (\w+)": r"by cancelling the backfill \1.",
    r"use: headrace start WORKFLOW --partition (\S+)": r"start a run with the partition \1.",
    r"and input: headrace start .+": "and input.",
    r"run: headrace start .+ --file PATH": "start it from the command line, with those files.",
}
_FLAGS = {
    r"use `(repair|rerun)`": r"\1 it",
    r"as in --partition": "such as the partition",
    r"Leave out --no-outlets": "Let it update assets",
    r" with --from and --to": "",
    r"Pass (?=--original-code)": "Tick ",
    r"pass (?=--allow-incomplete)": "tick ",
    **{rf"--{flag}(?![\w-])": f"“{label}”" for flag, label in LABELS.items()},
}


def without_commands(text: str) -> str:
    """For text that may also quote a task's error, whose flags are another program's."""
    return _replaced(text, _COMMANDS)


def refusal_for_a_page(refusal: str) -> str:
    return _replaced(refusal, _COMMANDS | _FLAGS)


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement, text)
    return text
