"""Does once, in the fork server, what each new worker would otherwise do for the first time.

That fills the caches of `re`, `abc` and the interpreter, whose pages the workers then share.
"""

from headrace import Asset, task, workflow
from headrace.authoring.function_matching import FunctionIndex
from headrace.authoring.workflows import DEFINED_WORKFLOWS
from headrace.execution.process_state import snapshots

_ROUNDS = 10  # the interpreter rewrites a function's code after its first few calls


def warm_up() -> None:
    @task
    def step(value: object) -> list[object]:
        return [value]

    def example(number: int = 1) -> None:
        step.map(step(number)) >> step("text")

    for _ in range(_ROUNDS):
        built = workflow(example, on=Asset("example")).build("/project", "example.py")
        DEFINED_WORKFLOWS.pop()
        FunctionIndex(built.code, "/project")
        snapshots.take()
