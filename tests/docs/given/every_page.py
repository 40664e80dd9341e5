import re
from pathlib import Path

import sample

from headrace import testing
from headrace.authoring.workflows import WorkflowFunction


def test_each_workflow_that_no_test_names_runs_as_it_is():
    tests = Path(__file__).read_text() + Path(sample.__file__).read_text().partition("def test_")[2]
    for name, each in vars(sample).items():
        if isinstance(each, WorkflowFunction) and not re.search(rf"[(\[] *{name}[,)\]]", tests):
            run = testing.run(each)
            assert run.state == "success", f"{name}: {run.reason}"
