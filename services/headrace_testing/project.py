"""The workflows of one test, built and checked as a deploy would."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headrace.authoring.workflows import DEFINED_WORKFLOWS, BuiltWorkflow, WorkflowFunction
from headrace.execution.source_folder import SOURCE, has_source_folder
from headrace.values.fitting import misfits
from headrace.values.flow import Flow
from headrace_model.errors import DefinitionError, UsageError, suggest
from headrace_model.period_validation import period_problems
from headrace_model.project_rules import share_declarations
from headrace_model.spec import Approval, ChildRun, Workflow
from headrace_model.validation import validate
from headrace_testing.replacements import Replacements


@dataclass
class Loaded:
    """A workflow that was loaded from another system's file, and so has no function."""

    spec: Workflow
    root: Path
    others: Mapping[str, "Loaded"] = field(repr=False)  # any of which it may start

    @property
    def name(self) -> str:
        return self.spec.name

    def build(self, root: str, entry: str) -> BuiltWorkflow:
        return BuiltWorkflow(self.spec, {})


def _project_folder(file: Path) -> Path:
    """The one that would be deployed, as far as the file's place shows it."""
    for root in (each.parent for each in file.parents if each.name == SOURCE):
        if (root / "pyproject.toml").is_file() and has_source_folder(root):
            return root
    return file.parent


class Project:
    """The workflows that a test gives, and the children that they may run."""

    def __init__(
        self,
        given: Sequence[WorkflowFunction | Loaded],
        others: Iterable[WorkflowFunction | Loaded],
        stand_ins: Mapping[Any, Any],
        code_dir: Path | None,
    ) -> None:
        main, self.given = given[0], [each.name for each in given]
        if isinstance(main, Loaded):
            file, others = main.root / main.name, (*main.others.values(), *others)
        else:
            file = Path(inspect.getfile(inspect.unwrap(main.function))).absolute()
        self.code_dir = code_dir or _project_folder(file)
        self.workflows: dict[str, BuiltWorkflow] = {}
        offered: tuple[WorkflowFunction | Loaded, ...] = (*others, *given)
        known = {each.name: each for each in (*DEFINED_WORKFLOWS, *offered)}  # the latest wins
        replacements, wanted = Replacements(stand_ins), list(self.given)
        if isinstance(main, Loaded):  # its operators name their children only as they run
            wanted += [each.name for each in offered]
        while wanted:
            if (name := wanted.pop()) in known and name not in self.workflows:
                built = known[name].build(str(self.code_dir), file.name)
                validate(built.spec)
                list(misfits(each.types for each in built.code.values() if each.types))
                self.workflows[name] = built = replacements.apply(built)
                bodies = (node.body for node in built.spec.root.all_nodes())
                wanted += [body.workflow for body in bodies if isinstance(body, ChildRun)]
        specs = [built.spec for built in self.workflows.values()]
        declared = [(each, spec.where) for spec in specs for each in spec.trigger.assets]
        for spec in share_declarations(specs, declared):
            if problem := next(period_problems(spec), None):
                raise DefinitionError(problem, spec.where)
            self.workflows[spec.name] = self.workflows[spec.name]._replace(spec=spec)
        replacements.require_all_used()

    def flow_of(self, workflow: str) -> Flow | None:
        types = (code.types for code in self.workflows[workflow].code.values())
        return next((each.flow for each in types if each), None)

    def require_approvals(self, names: Iterable[str]) -> None:
        nodes = (it for built in self.workflows.values() for it in built.spec.root.all_nodes())
        known = {
            node.name
            for node in nodes  # any operator may ask for one as it runs
            if isinstance(node.body, Approval) or getattr(node.body, "kind", None) == "airflow"
        }
        for name in names:
            if name.partition("[")[0] not in known:
                raise UsageError(f"There is no approval {name!r} to answer. {suggest(name, known)}")
