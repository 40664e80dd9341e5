"""What loading a workflow says of annotations that cannot fit."""

from datetime import date
from decimal import Decimal

import pytest

from headrace import run_workflow, task, workflow
from headrace.values.fitting import misfits
from tests.sdk.values.records import Invoice, Order


def warnings(body):
    code = workflow(body, name="typed").build("/", "flows.py").code
    return [str(each).partition(": ")[2] for each in misfits(it.types for it in code.values())]


@pytest.mark.parametrize(
    ("given", "wanted", "fits"),
    [
        (date, int, False),
        (date, Decimal, False),
        (str, int, False),
        (list[Order], Order, False),
        (list[Order], list[Invoice], False),
        (dict[str, date], dict[str, list], False),
        (Order, dict, True),
        (dict, Order, True),
        (str, date, True),
        (date, str, True),
        (int, float, True),
        (float, Decimal, True),
        (tuple[date, ...], set[date], True),
        (int | str, date | None, True),
        (None, Order, True),
        (object, Order, True),
    ],
)
def test_annotations_that_cannot_fit_are_warned_of(given, wanted, fits):
    def gives(): ...
    def takes(value): ...

    gives.__annotations__, takes.__annotations__ = {"return": given}, {"value": wanted}
    assert bool(warnings(lambda: task(takes)(task(gives)()))) is not fits


@workflow
def unannotated_child(value):
    task(lambda value: None, name="use")(value)


@pytest.mark.parametrize("child", [unannotated_child, "unannotated_child"])
def test_a_typed_value_for_a_childs_parameter_with_no_annotation_is_warned_of(child):
    @task
    def orders() -> list[Order]: ...

    lost = "which the parameter 'value' of the workflow 'unannotated_child' would not get back"
    assert lost in warnings(lambda: run_workflow(child, {"value": orders()}))[0]
