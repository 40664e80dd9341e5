"""@operator: an Airflow operator as one task of a native workflow."""

from typing import Any

from msgspec.structs import replace

from headrace.airflow.spec_names import PRELOAD
from headrace.authoring.node_function import Arguments
from headrace.authoring.tasks import Decorator, TaskFunction
from headrace_model.spec import Node, Task


class OperatorFunction(TaskFunction[Arguments]):
    role = "operator"

    def _node(self, *args: Any) -> Node:
        node = super()._node(*args)
        assert isinstance(node.body, Task)
        body = replace(node.body, kind="airflow", queries_planner=True, preload=PRELOAD)
        return replace(node, body=body)


operator = Decorator(
    OperatorFunction, "A task whose function returns an Airflow operator, which is then executed."
)
