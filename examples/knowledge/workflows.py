"""A knowledge base is rebuilt for each date, once all of its three sources have that date."""

import json
from datetime import date
from pathlib import Path

from headrace import Asset, Cron, Fail, FileArrival, context, http, sql, task, workflow

articles, products, faq = Asset("articles"), Asset("products"), Asset("faq")
NIGHTLY = Cron("0 2 * * *")

Documents = list[dict[str, str]]


def stored(name: str, day: str) -> Path:
    return Path(context().variable("store", "store"), day, f"{name}.json")


def store(name: str, day: str, data: object) -> None:
    path = stored(name, day)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{context().idempotency_key}")
    draft.write_text(json.dumps(data))
    draft.replace(path)  # so that nobody reads half of it


def publish(source: str, day: str, documents: Documents) -> None:
    store(source, day, documents)
    context().emit(source, partition=day)  # the partition is what makes the three wait for one date


@task
def keep(source: str, documents: Documents) -> None:
    publish(source, context().ds, documents)


@workflow(on=NIGHTLY, notify="oncall")
def fetch_articles() -> None:
    keep(articles.name, http("{{ var.api }}/{{ ds }}.json", retries=3))


@task
def all_of(rows: Documents, count: int) -> Documents:
    if len(rows) < count:
        raise Fail(f"Only {len(rows)} of {count} rows were kept. Raise max_rows.")
    return rows


@workflow(on=NIGHTLY, notify="oncall")
def fetch_products() -> None:
    rows = sql("select title, text from products where day = {{ ds }}", connection="catalog")
    keep(products.name, all_of(rows, rows.value("row_count")))


@task
def arrived() -> list[str]:
    return [str(path) for path in context().files]


@task
def keep_file(path: str) -> None:
    file = Path(path)
    publish(faq.name, str(date.fromisoformat(file.stem)), json.loads(file.read_bytes()))


@workflow(on=FileArrival("feed", pattern="????-??-??.json"), notify="oncall")
def fetch_faq() -> None:
    keep_file.map(arrived())


@task
def index() -> int:
    """For each word, the titles of the documents that have it."""
    day, titles = context().ds, dict[str, list[str]]()
    for source in (articles, products, faq):
        for document in json.loads(stored(source.name, day).read_text()):
            for word in set(document["text"].lower().split()):
                titles.setdefault(word, []).append(document["title"])
    store("index", day, titles)
    return len(titles)


@workflow(on=articles & products & faq, deadline=Cron("0 6 * * *"), notify="oncall")
def rebuild() -> None:
    index()
