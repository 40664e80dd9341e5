"""A workflow that was loaded from another system's file, and so has no function."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from headrace.authoring.workflows import BuiltWorkflow
from headrace_model.spec import Workflow


@dataclass
class Loaded:
    spec: Workflow
    root: Path
    others: Mapping[str, "Loaded"] = field(repr=False)  # any of which it may start

    @property
    def name(self) -> str:
        return self.spec.name

    def build(self, root: str, entry: str) -> BuiltWorkflow:
        return BuiltWorkflow(self.spec, {})
