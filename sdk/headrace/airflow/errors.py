"""How Headrace says that it cannot do something that Airflow does."""

from typing import Any

NO_DATABASE = (
    "Headrace has no Airflow database. Use XComs, Variables, Connections and the task's context, "
    "or headrace.Client for the history of runs."
)
NO_FORMS = (
    "request_input() needs Airflow 3.4, and Headrace runs 3.3. Ask with an HITLOperator, in a task "
    "before this one."
)


class Unsupported(Exception):
    """`subject` is the DAG or task. The loader adds its file and line."""

    def __init__(self, subject: Any, message: str) -> None:
        name = getattr(subject, "task_id", None)
        what = f"The task {name!r}" if name else f"The DAG {subject.dag_id!r}"
        super().__init__(f"{what} cannot run here. {message}")
        self.subject = subject
