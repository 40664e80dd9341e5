"""A job takes whatever parameters another job passes to it, whether it declares them or not."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from headrace_model.params import Parameter, ParamType
from headrace_model.spec import ChildRun, Workflow

_OPTIONAL_TEXT = ParamType("str", optional=True)


def with_passed_parameters(jobs: Sequence[Workflow]) -> list[Workflow]:
    """Each is declared for the child, with no value in a run that is not given it."""
    passed: dict[str, set[str]] = defaultdict(set)
    for node in (node for job in jobs for node in job.root.all_nodes()):
        if isinstance(node.body, ChildRun):
            passed[node.body.workflow].update(node.body.params)

    def declaring(job: Workflow) -> Workflow:
        names = sorted(passed[job.name] - {each.name for each in job.params})
        added = (Parameter(name, _OPTIONAL_TEXT, None) for name in names)
        return replace(job, params=(*job.params, *added))

    return list(map(declaring, jobs))
