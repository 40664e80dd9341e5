"""XComs: `return_value` is a task's result, and the other keys are its values."""

from typing import Any

import msgspec
from airflow.sdk import conf

from headrace.airflow import internals
from headrace.airflow.api.saved_state import SavedState, load_state
from headrace.airflow.api.variables_and_assets import VariablesAndAssets
from headrace.airflow.internals import RETURN_KEY, group_of
from headrace.airflow.request_routing import NOT_FOUND, Response
from headrace.execution.call import Call
from headrace_events.messages.task_queries import GetOutputs, Outputs
from headrace_model.errors import UsageError
from headrace_model.states import TaskState
from headrace_model.values import to_json


class XComs(VariablesAndAssets):
    def __init__(self, call: Call, saved: SavedState) -> None:
        super().__init__(call)
        self.saved = saved
        self.instance: Any = None  # Airflow's, while an operator runs
        self.skipped: set[str] = set()
        self._final_values: dict[tuple[str, str, int | None], list[Any]] = {}

    def set_xcom(self, request: Any) -> None:
        key, value = request.key, request.value
        if (request.task_id, request.run_id) != (self.instance.task_id, self.instance.run_id):
            raise UsageError("A task can push only its own XComs.")
        if key == internals.SKIP_KEY:
            children = self.instance.task.downstream_task_ids
            self.skipped |= set(value.get("skipped", ()))
            self.skipped |= children - set(value.get("followed", children))
            return
        if request.mapped_length is not None:
            _check_map_length(request.mapped_length)
            value = internals.tuple_as_list(value)  # so that the planner can count it
        to_json(value, f"The XCom {key!r}")
        if not key.startswith(internals.LINK_PREFIX):
            self.saved.xcoms[key] = value

    def skip_downstream_tasks(self, request: Any) -> None:
        self.skipped |= {each if isinstance(each, str) else each[0] for each in request.tasks}

    def delete_xcom(self, request: Any) -> None:
        self.saved.xcoms.pop(request.key, None)

    def get_xcom(self, request: Any) -> Response:
        index = -1 if request.map_index is None else request.map_index
        found = self._pull(request, index)
        return Response("XComResult", {"key": request.key, "value": found[0] if found else None})

    def get_xcom_count(self, request: Any) -> Response:
        return Response("XComCountResponse", {"len": len(self._pull(request))})

    def get_xcom_sequence_item(self, request: Any) -> Response:
        try:
            found = self._pull(request)[request.offset]
        except IndexError:
            return NOT_FOUND
        return Response("XComSequenceIndexResult", {"root": found})

    def get_xcom_sequence_slice(self, request: Any) -> Response:
        found = self._pull(request)[request.start : request.stop : request.step]
        return Response("XComSequenceSliceResult", {"root": found})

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
            return [self.saved.xcoms[key]] if key in self.saved.xcoms else []
        if (task, key, index) in self._final_values:
            return self._final_values[task, key, index]
        found = self._from_inputs(task, index) if key == RETURN_KEY else None
        is_final = found is not None
        if found is None:
            outputs = self.outputs_of(task, index)
            found = [value for each in outputs for value in self._values_under(key, each)]
            is_final = all(each.state.ended for each in outputs)
        if is_final:
            self._final_values[task, key, index] = found
        return found

    def _from_inputs(self, task: str, index: int | None) -> list[Any] | None:
        """The result, if it was sent with the task. None means that the planner must be asked."""
        if self.call.stop_deferral:  # a trigger has no DAG to go by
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
        query = GetOutputs(task, None if index == -1 else index)
        outputs = msgspec.convert(self._host.query(query), list[Outputs])
        return [
            each for each in outputs if index in (None, -1 if each.index is None else each.index)
        ]

    def _values_under(self, key: str, outputs: Outputs) -> list[Any]:
        if outputs.state is not TaskState.SUCCESS:
            xcoms = load_state(outputs.notes, outputs.attempts, self._host).xcoms
        elif key == RETURN_KEY:
            return [] if (result := self._host.load(outputs.result)) is None else [result]
        else:
            xcoms = self._host.load(outputs.values) or {}
        return [xcoms[key]] if key in xcoms else []


def _check_map_length(count: int) -> None:
    if count > (most := conf.getint("core", "max_map_length", fallback=1024)):
        raise UsageError(
            f"The result has {count:,} items to expand over, past Airflow's limit of {most:,}. "
            "Return batches, or raise AIRFLOW__CORE__MAX_MAP_LENGTH on the runners."
        )
