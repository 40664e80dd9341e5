"""What a task can report, and what is kept of it."""

import json
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pytest

from headrace import Fail, Skip, context, task, testing, workflow

PNG = b"\x89PNG\r\n\x1a\n"
SECRET = 'hunter"22'


@dataclass
class Row:
    shop: str
    total: int | None


class Axes:
    figure = property(lambda self: self)

    def savefig(self, file, format, **_):
        file.write(PNG + format.encode())


def ended(function):
    flow = workflow(lambda: task(function, name="work")(), name="flow")
    return testing.run(flow, secrets={"token": SECRET}).tasks["work"]


def reported(content, title=None):
    work = ended(lambda: context().report(content, title=title))
    assert (work.error, work.values) == (None, {})
    return work.reports[0]


@pytest.mark.parametrize(
    "table",
    [
        [Row("a", 1), Row("b", None)],
        [{"shop": "a", "total": 1}, {"shop": "b"}],
        pa.table({"shop": ["a", "b"], "total": [1, None]}),
        pd.DataFrame({"shop": ["a", "b"], "total": pd.array([1, None])}),
        pd.Series(pd.array([1, None]), pd.Index(["a", "b"], name="shop"), name="total"),
    ],
)
def test_a_table_is_kept_as_text(table):
    expected = {"columns": ["shop", "total"], "rows": [["a", "1"], ["b", ""]], "total_rows": 2}
    assert json.loads(reported(table).content) == expected


def test_a_long_table_keeps_its_first_rows_and_its_length():
    table = json.loads(reported(pd.DataFrame({"n": range(1500)})).content)
    assert (len(table["rows"]), table["total_rows"]) == (1000, 1500)


def test_files_are_read_as_editors_save_them(tmp_path):
    (notes := tmp_path / "NOTES.MD").write_text("# Café", "utf-8-sig")
    (chart := tmp_path / "chart.svg").write_text("<!-- a > b -->\n<svg></svg>", "utf-8-sig")
    assert reported(notes).content == "# Café".encode()
    assert reported(chart).media_type == "image/svg+xml"
    notes.write_text("# Café", "cp1252")
    assert "NOTES.MD is not UTF-8" in ended(lambda: context().report(notes)).error


def test_text_images_and_charts_are_told_apart(tmp_path):
    (file := tmp_path / "chart").write_bytes(PNG)
    given = ["# Done", '<?xml version="1.0"?>\n<svg></svg>', file, Axes()]
    kinds = ["text/markdown", "image/svg+xml", "image/png", "image/png"]
    assert [reported(each).media_type for each in given] == kinds


@pytest.mark.parametrize("content", [SECRET, [{SECRET: SECRET}], f"<svg>{SECRET}</svg>"])
def test_secrets_are_masked(content):
    report = reported(content, title=f"As {SECRET}")
    assert report.title == "As ***"
    assert b"***" in report.content
    assert b"hunter" not in report.content


@pytest.mark.parametrize(
    ("contents", "error"),
    [
        ([object()], "cannot be reported. Give Markdown"),
        ([[1, 2]], "A list of int cannot be reported"),
        ([b"<html>"], "is not an image"),
        ([PNG + SECRET.encode()], "The report's image holds a secret"),
        (["x" * (4 * 2**20 + 1)], "past the limit of 4 MiB"),
        (["x"] * 21, "at most 20 reports"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(contents, error):
    assert error in ended(lambda: [context().report(each) for each in contents]).error


@pytest.mark.parametrize(("error", "state"), [(Fail, "failed"), (Skip, "skipped")])
def test_a_report_outlasts_a_failure_but_a_value_does_not(error, state):
    def check():
        context().set("rows", 2)
        context().report("Two rows are wrong.")
        raise error("no")

    work = ended(check)
    assert (work.state, work.values) == (state, {})
    assert [each.content for each in work.reports] == [b"Two rows are wrong."]
