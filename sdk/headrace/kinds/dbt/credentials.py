"""Finds a credential that is written out in one of dbt's YAML files."""

import re
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

_UNKNOWN = "\0"  # stands for what only a run can tell, such as an environment variable
_NAME = (
    r"(?:(?<![a-z])pass|password|passwd|passphrase|pwd|token|secret"
    r"|(?:api|access|account|client|encryption|private|secret|shared)[_.-]?key)"
)
_KEY = re.compile(rf".*{_NAME}|fs\.azure\.account\.key\..*", re.IGNORECASE)
_INSIDE_A_VALUE = re.compile(
    "|".join(
        (
            r"://[^/@:]*:[^/@\0]+@",  # postgresql://me:word@host
            r"https?://[^/@:.\0]{20,}@",  # a token in place of the user
            rf"(?:{_NAME}|\bsig|signature)=[^\s&;\0]",  # "host=db password=word"
            r"^(?:Bearer|Basic) [^\s\0]{8,}$",
            r"PRIVATE KEY-----\s*[^\s\0]",
        )
    ),
    re.IGNORECASE,
)
_NOT_TEXT = ("tag:yaml.org,2002:bool", "tag:yaml.org,2002:null")


def find_credential(document: Any) -> Any:
    """The node of the key that holds one, or None. `document` is from `yaml.compose`."""
    pending, seen = [(document, document)] if document else [], set()
    while pending:
        key, node = pending.pop()
        if node.id == "scalar":
            if node.tag not in _NOT_TEXT and _is_credential(key, node.value):
                return key
        elif id(node) not in seen:  # an alias can make a loop
            seen.add(id(node))
            pending += node.value if node.id == "mapping" else ((key, each) for each in node.value)
    return None


def _is_credential(key: Any, value: str) -> bool:
    try:
        text = _written_text(Environment().parse(value))
    except TemplateSyntaxError:
        text = value
    is_written = text.removeprefix("Bearer ").replace(_UNKNOWN, "").strip()
    has_secret_name = key.id == "scalar" and _KEY.fullmatch(key.value)
    return bool((has_secret_name and is_written) or _INSIDE_A_VALUE.search(text))


def _written_text(node: nodes.Node) -> str:
    """The text of a template that can reach its output, such as the default of an `env_var`."""
    match node:
        case nodes.TemplateData():
            return node.data
        case nodes.Const():
            return "" if node.value is None else str(node.value)
        case nodes.Call():
            return "".join(map(_written_text, (*node.args[1:], *node.kwargs))) or _UNKNOWN
        case nodes.Filter() if node.node and node.name not in ("default", "d"):
            return _written_text(node.node)
        case nodes.Getitem():
            return _written_text(node.node)
    return "".join(map(_written_text, node.iter_child_nodes(exclude=("test",)))) or _UNKNOWN
