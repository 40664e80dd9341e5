"""XComs: `return_value` is a task's result, and the other keys are its values."""

from typing import Any

import msgspec
from airflow.sdk import conf

from headrace.airflow.api.saved_state import Notes, notes_in
from headrace.airflow.api.variables_and_assets import Lookups
from headrace.airflow.load.task_graph import RETURN_KEY, group_of
from headrace.airflow.request_routing import NOT_FOUND, Answer
from headrace.execution.call import Call
from headrace_events.messages.task_queries import GetOutputs, Outputs
from headrace_model.errors import UsageError
from headrace_model.states import TaskState
from headrace_model.values import to_json


class XComs(Lookups):
    def __init__(self, call: Call, notes: Notes) -> None:
        super().__init__(call)
        self.notes = notes
        self.instance: Any = None  # Airflow's, while an operator runs
        self.skipped: set[str] = set()
        self._ended: dict[tuple[str, str, int | None], list[Any]] = {}

    def set_x_com(self, request: Any) -> None:
        key, value = request.key, request.value
        if (request.task_id, request.run_id) != (self.instance.task_id, self.instance.run_id):
            raise UsageError("A task can push only its own XComs.")
        if key == "skipmixin_key":  # it is Airflow's word to its scheduler
            children = self.instance.task.downstream_task_ids
            self.skipped |= set(value.get("skipped", ()))
            self.skipped |= children - set(value.get("followed", children))
            return
        if request.mapped_length is not None:
            _require_few_enough(request.mapped_length)
            if isinstance(value, dict) and value.get("__classname__") == "builtins.tuple":
                value = value["__data__"]  # so that the planner can count it
        to_json(value, f"The XCom {key!r}")
        if not key.startswith("_link_"):
            self.notes.xcoms[key] = value

    def skip_downstream_tasks(self, request: Any) -> None:
        self.skipped |= {each if isinstance(each, str) else each[0] for each in request.tasks}

    def delete_x_com(self, request: Any) -> None:
        self.notes.xcoms.pop(request.key, None)

    def get_x_com(self, request: Any) -> Answer:
        index = -1 if request.map_index is None else request.map_index
        found = self._pull(request, index)
        return Answer("XComResult", {"key": request.key, "value": found[0] if found else None})

    def get_x_com_count(self, request: Any) -> Answer:
        return Answer("XComCountResponse", {"len": len(self._pull(request))})

    def get_x_com_sequence_item(self, request: Any) -> Answer:
        try:
            return Answer("XComSequenceIndexResult", {"root": self._pull(request)[request.offset]})
        except IndexError:
            return NOT_FOUND

    def get_x_com_sequence_slice(self, request: Any) -> Answer:
        found = self._pull(request)[request.start : request.stop : request.step]
        return Answer("XComSequenceSliceResult", {"root": found})

    def _pull(self, request: Any, index: int | None = None) -> list[Any]:
        """The values under a key: of the instance at `index` (-1 if unmapped), or else of all."""
        task, key, own = request.task_id, request.key, self.instance
        is_elsewhere = (request.dag_id, request.run_id) != (own.dag_id, own.run_id)
        if is_elsewhere or getattr(request, "include_prior_dates", False):
            raise UsageError(
                "A task can pull XComs only from its own run. Pass data to other runs in an "
                "asset's extra, in conf or in a Variable."
            )
        if task == own.task_id and (-1 if index is None else index) == own.map_index:
            return [self.notes.xcoms[key]] if key in self.notes.xcoms else []
        if (task, key, index) in self._ended:
            return self._ended[task, key, index]
        found = self._brought_along(task, index) if key == RETURN_KEY else None
        is_final = found is not None
        if found is None:
            outputs = self.outputs_of(task, index)
            found = [value for each in outputs for value in self._under(key, each)]
            is_final = all(each.state.ended for each in outputs)
        if is_final:
            self._ended[task, key, index] = found
        return found

    def _brought_along(self, task: str, index: int | None) -> list[Any] | None:
        if self.call.dismissal:  # a trigger has no DAG to go by
            return None
        upstream = self.call.work.upstream.get(task)
        source = self.instance.task.dag.task_dict.get(task)
        if not (source and upstream and upstream.state is TaskState.SUCCESS) or upstream.error:
            return None
        if source.is_mapped:
            return list(self.call.output(task, None)) if index is None else None
        in_group = group_of(source)
        if index not in ((self.instance.map_index,) if in_group else (None, -1)):
            return None
        return [] if (result := self.call.output(task, None)) is None else [result]

    def outputs_of(self, task: str, index: int | None) -> list[Outputs]:
        enquiry = GetOutputs(task, None if index == -1 else index)
        outputs = msgspec.convert(self._host.enquire(enquiry), list[Outputs])
        return [
            each for each in outputs if index in (None, -1 if each.index is None else each.index)
        ]

    def _under(self, key: str, outputs: Outputs) -> list[Any]:
        if outputs.state is not TaskState.SUCCESS:
            xcoms = notes_in(outputs.notes, outputs.attempts, self._host).xcoms
        elif key == RETURN_KEY:
            return [] if (result := self._host.load(outputs.result)) is None else [result]
        else:
            xcoms = self._host.load(outputs.values) or {}
        return [xcoms[key]] if key in xcoms else []


def _require_few_enough(count: int) -> None:
    if count > (most := conf.getint("core", "max_map_length", fallback=1024)):
        raise UsageError(
            f"The result has {count:,} items to expand over, past Airflow's limit of {most:,}. "
            "Return batches, or raise AIRFLOW__CORE__MAX_MAP_LENGTH on the runners."
        )
