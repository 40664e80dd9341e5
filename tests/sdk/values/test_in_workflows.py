"""Typed values on their way through a graph."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import pytest

from headrace import branch, context, group, run_workflow, task, testing, workflow
from headrace_model.errors import DefinitionError
from tests.sdk.values.records import Invoice, Order

if TYPE_CHECKING:
    from nowhere import Unknown


class Mood(enum.StrEnum):
    CALM = "calm"


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


DAY = date(2026, 3, 1)
ORDER = Order(DAY, Decimal("1.10"))


@pytest.fixture
def seen():
    return []


@pytest.fixture
def see(seen):
    """A task with no annotation."""
    return task(lambda value: seen.append(value), name="see")


@task
def orders(ignored: Unknown = None) -> list[Order]:
    return [ORDER, ORDER]


@task
def day_of(order) -> date:
    return order.day


def run(body, *arguments, **options):
    result = testing.run(workflow(body, name="typed"), *arguments, **options)
    assert result.state == "success", [each.error for each in result.tasks.values()]
    return result


def errors(body):
    result = testing.run(workflow(body, name="typed"))
    return {name: each.error for name, each in result.tasks.items() if each.error}


def test_the_givers_annotation_reaches_through_maps_groups_and_subscripts(see, seen):
    @group
    def both(order):
        return {"day": day_of(order), "price": order["price"]}

    def body():
        all = orders()
        see([day_of.map(all), both.map(all)[-1], all[0]["day"]])

    result = run(body)
    assert seen == [[[DAY, DAY], {"day": DAY, "price": ORDER.price}, DAY]]
    assert result.tasks["orders"].result == [ORDER, ORDER]
    assert result.tasks["day_of"].result == [DAY, DAY]


def test_the_takers_annotation_comes_first(seen):
    @task
    def unannotated():
        return {"order": ORDER, "days": {DAY}}

    @task
    def takes(order: Order, *days: set[date], text: str, fields: dict, bare: list):
        seen.extend([order, days, text, fields, bare])

    def body():
        given, all = unannotated(), orders()
        takes(given["order"], given["days"], text=all[0]["day"], fields=all[0], bare=all)

    run(body)
    fields = {"day": "2026-03-01", "price": "1.10"}
    assert seen == [ORDER, ({DAY},), "2026-03-01", fields, [ORDER, ORDER]]


def test_a_type_that_no_annotation_names_fails_the_giver_unless_no_one_takes_it(see):
    days = task(lambda: [DAY], name="days")

    assert errors(lambda: days()) == {}
    assert (
        "holds a date, which the parameter 'value' of 'see' would not get back"
        in errors(lambda: see.map(days()))["days"]
    )


def test_data_that_does_not_fit_fails_the_taker_by_name():
    @task(retries=3)
    def takes(invoices: list[Invoice]): ...

    assert errors(lambda: takes(orders())) == {
        "takes": "The argument 'invoices' of 'takes' does not fit its annotation: the part at [0] "
        "cannot be rebuilt as Invoice: Object missing required field `number`."
    }


def test_what_passed_as_json_data_still_arrives_so(see, seen):
    @task
    def gives():
        context().set("pair", (1, 2))
        return (1, Mood.CALM)

    @task
    def mislabelled() -> date:
        return "soon"

    run(lambda: see([given := gives(), given.value("pair"), mislabelled(), (3, 4)]))
    assert seen == [[[1, "calm"], [1, 2], "soon", [3, 4]]]
    assert type(seen[0][0][1]) is str


def annotated(function, **annotations):
    function.__annotations__ = annotations
    return task(function, name="gives" if "return" in annotations else "takes")


@pytest.mark.parametrize("giver_says_so_too", [False, True])
@pytest.mark.parametrize(
    ("data", "annotation"),
    [
        ("yesterday", date),
        ({"id": 7}, Order),
        (["a", 1], list[Path]),
        ([[1]], set[tuple | list]),
        ("huge", Size),
        (["s3://bucket/a.csv"], list[Path]),
    ],
)
def test_json_data_that_does_not_fit_arrives_as_it_is(data, annotation, giver_says_so_too, capsys):
    seen = []
    gives = annotated(lambda: data, **{"return": annotation if giver_says_so_too else object})
    takes = annotated(lambda value: seen.append(value), value=annotation)

    run(lambda: takes(gives()))
    assert seen == [data]
    assert "The argument 'value' of 'takes' does not fit" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("value", "annotation", "data"),
    [((1, 2), tuple[int, int], [1, 2]), ([Mood.CALM], list[Mood], ["calm"])],
)
def test_what_passes_as_json_data_is_rebuilt_only_if_the_taker_asks(
    value, annotation, data, see, seen
):
    gives = annotated(lambda: value, **{"return": annotation})
    takes = annotated(lambda value: seen.append(value), value=annotation)

    run(lambda: see(given := gives()) >> takes(given))
    assert repr(seen) == repr([data, value])


def test_a_typed_value_that_its_taker_could_not_rebuild_fails_an_unannotated_giver():
    takes = annotated(lambda value: None, value=Invoice)

    (error,) = errors(lambda: takes.map(task(lambda: [ORDER], name="gives")())).values()
    assert "does not fit the parameter 'value' of 'takes'" in error
    assert "missing required field `number`" in error


@pytest.mark.parametrize("annotation", [object, Order])
def test_a_runs_parameter_that_is_not_of_its_type_fails_whoever_takes_it(annotation):
    takes = annotated(lambda value: None, value=annotation)

    @workflow
    def flow(order: Order, more: list[Order]):
        takes(order)
        takes.options(name="each").map(more)

    wrong = {"day": "soon", "price": "1"}
    result = testing.run(flow, {"order": wrong, "more": [wrong]})
    assert "cannot be rebuilt as Order" in result.tasks["takes"].error
    assert result.tasks["each"].state == "failed"


@dataclass
class Options:
    region: str
    dry_run: bool = False


@dataclass
class Job:
    options: list[Options | None]


@pytest.mark.parametrize(
    ("annotation", "wrap"), [(Options, lambda it: it), (Job, lambda it: {"options": [it]})]
)
def test_a_mistyped_field_does_not_leave_its_default_in_place(annotation, wrap, see, seen):
    def body(value):
        see(value)

    body.__annotations__ = {"value": annotation}
    flow = workflow(body, name="typed")

    result = testing.run(flow, {"value": wrap({"region": "eu", "dryrun": True})})
    assert not seen
    assert "has 'dryrun', which Options lacks, and no 'dry_run'" in result.tasks["see"].error

    for fields in ({"region": "eu"}, {"region": "eu", "dry_run": True, "more": 1}):
        assert testing.run(flow, {"value": wrap(fields)}).state == "success"


def test_a_map_over_a_table_says_how_to_make_a_list(see):
    pa = pytest.importorskip("pyarrow")
    table = task(lambda: pa.table({"shop": ["north"]}), name="table")

    assert "was given a table. Return a list of its rows" in errors(lambda: see.map(table()))["see"]


def test_a_child_run_gets_the_zone_of_a_datetime(see, seen):
    moment = datetime(2026, 3, 1, tzinfo=ZoneInfo("Europe/Paris"))

    @workflow
    def zoned_child(at: datetime):
        see(at)

    run(lambda: run_workflow(zoned_child, {"at": task(lambda: moment, name="gives")()}))
    assert repr(seen) == repr([moment])


def test_a_parameters_datetimes_have_a_fixed_offset_unless_text_names_their_zone(see, seen):
    moment = datetime(2026, 3, 1, tzinfo=ZoneInfo("Europe/Paris"))
    text = "2026-03-01T00:00:00+01:00"

    @workflow
    def child_of_text(times: list[str]):
        see(times)

    def body(one: datetime, many: list[datetime], named: dict[str, datetime], zoned: datetime):
        see([one, many[0], named["a"], zoned]) >> run_workflow(child_of_text, {"times": many})

    zoned = f"{text}[Europe/Paris]"
    run(body, {"one": moment, "many": [moment], "named": {"a": moment}, "zoned": zoned})
    fixed = datetime.fromisoformat(text)
    assert repr(seen) == repr([[fixed, fixed, fixed, moment], [text]])


def test_the_url_of_a_runs_file_is_not_made_a_path(see, seen):
    files = annotated(lambda: context().files, **{"return": list[Path]})

    run(lambda: see.map(files()), files=["s3://bucket/a.csv"])
    assert seen == ["s3://bucket/a.csv"]


@pytest.mark.parametrize("number", [float, int | float])
def test_a_decimal_is_not_text_to_a_taker_that_asks_for_a_number(number, seen):
    takes = annotated(lambda value: seen.append(value), value=list[number])

    def body(fee: Decimal = ORDER.price):
        takes([fee, ORDER.price, orders()[0]["price"]])

    run(body)
    assert seen == [[ORDER.price] * 3]
    (error,) = errors(lambda: takes(task(lambda: [ORDER.price], name="gives")())).values()
    assert "holds a Decimal, which the parameter 'value' of 'takes' would not get back" in error


@workflow
def unannotated_child(value):
    task(lambda: None, name="work")()


@pytest.mark.parametrize("child", [unannotated_child, "unannotated_child"])
def test_a_childs_parameter_with_no_annotation_cannot_take_a_typed_value(child):
    def of_task():
        run_workflow(child, {"value": orders()})

    def of_parameter(fee: Decimal = Decimal(1)):
        run_workflow(child, {"value": [fee]})

    def of_date(day: date = DAY):  # which has always arrived as text
        run_workflow(child, {"value": day})

    lost = "which the parameter 'value' of the workflow 'unannotated_child' would not get back"
    assert lost in errors(of_task)["orders"]
    for body in (of_parameter, lambda: run_workflow(child, {"value": ORDER})):
        with pytest.raises(DefinitionError, match=lost):
            run(body)
    assert run(of_date, workflows=[unannotated_child]).children[0].params == {"value": "2026-03-01"}


def test_literals(see, seen):
    def body():
        see({"order": ORDER, "when": (DAY, timedelta(1))}) >> see.map([Path("a"), Path("b")])

    run(body)
    assert seen == [{"order": ORDER, "when": (DAY, timedelta(1))}, Path("a"), Path("b")]


def test_a_part_of_a_literal_that_a_group_returns(see, seen):
    @group
    def constants():
        orders()
        return {"day": DAY}

    run(lambda: see(constants()["day"]))
    assert seen == [DAY]


def test_a_branch_takes_typed_values_and_a_skipped_arm_gives_none(seen):
    @branch
    def choose(all) -> Size:
        return Size.SMALL if all[0].price < 2 else Size.LARGE

    @task(run_if="none_failed")
    def join(days: list[date]):
        seen.append(days)

    def body():
        all = orders()
        arms = [day_of.options(name=size.value)(all[0]) for size in Size]
        choose(all) >> arms
        join(arms)

    run(body)
    assert seen == [[DAY, None]]


def test_a_loop(seen):
    @task
    def next_day() -> date:
        return (context().previous or DAY) + timedelta(1)

    result = run(lambda: next_day.repeat(until=lambda day: day.day == 4, max=5))
    assert result.tasks["next_day"].result == date(2026, 3, 4)


def test_set_and_get(seen):
    @task
    def sets():
        context().set("order", ORDER)
        context().set("mixed", {"day": DAY, "ids": {1}})

    @task
    def gets(order: Order):
        get = context().get
        seen.extend([order, get("sets", "order"), get("sets", "mixed"), get("sets", "order", dict)])

    result = run(lambda: gets(sets().value("order")))
    mixed = {"day": DAY, "ids": {1}}
    assert seen == [ORDER, ORDER, mixed, {"day": "2026-03-01", "price": "1.10"}]
    assert result.tasks["sets"].values == {"order": ORDER, "mixed": mixed}


def test_parameters_and_child_runs(see, seen):
    @workflow
    def typed_child(order: Order, size: Size, fee=Decimal("0.50")):
        see([order, order["day"], fee]) >> task(lambda: seen.append(context().params), name="all")()

    def body(size: Size):
        run_workflow(typed_child, {"order": orders()[0], "size": size})

    run(body, {"size": Size.LARGE})
    fee = Decimal("0.50")
    assert seen == [[ORDER, DAY, fee], {"order": ORDER, "size": Size.LARGE, "fee": fee}]
    assert seen[1]["size"] is Size.LARGE


def test_a_stand_in_has_the_annotations_of_the_task_that_it_replaces(see, seen):
    other = Order(DAY, Decimal(7))
    run(lambda: see(orders()), replace={orders: [other]})
    assert seen == [[other]]


def test_the_runs_files_can_be_returned(see, seen, tmp_path):
    @task
    def files() -> list[Path]:
        return context().files

    run(lambda: see.map(files()), files=[tmp_path / "a.csv"])
    assert seen == [tmp_path / "a.csv"]


def test_tables_and_numpy_scalars_need_no_annotation(see, seen):
    import pandas as pd

    read = task(lambda n: pd.DataFrame({"a": [n, 2]}), name="read")
    check = task(lambda df: [(df.a > 0).all(), df.a.sum()], name="check")

    result = run(lambda: see(check.map(read.map([0, 1]))))
    assert seen == [[[False, 2], [True, 3]]]
    assert result.tasks["read"].result[1].a.tolist() == [1, 2]


def test_a_list_of_mixed_types_cannot_be_mapped_over_with_no_annotation(see):
    with pytest.raises(DefinitionError, match="The list to map over holds a date"):
        run(lambda: see.map([DAY, Decimal(1)]))
