"""Shops drop CSV files of orders. Each is loaded into SQLite, and a report follows.

make_orders ──files──► ingest ──the asset "orders"──► report
"""

import csv
import random
import sqlite3
from contextlib import closing
from pathlib import Path

from headrace import Asset, FileArrival, branch, context, task, workflow

INBOX, WAREHOUSE = Path("inbox"), Path("warehouse.db")
PRICES = {"coffee": 350, "tea": 280, "croissant": 220, "soup": 640}
orders = Asset("orders")


@task
def write_files(shops: list[str], rows: int) -> None:
    """Made-up orders. One in fifty has a quantity that is not a number."""
    INBOX.mkdir(exist_ok=True)
    for shop in shops:
        chance = random.Random(shop)
        with (INBOX / f"{shop}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "shop", "product", "quantity", "cents"])
            for number in range(rows):
                product = chance.choice(list(PRICES))
                quantity = "?" if number % 50 == 49 else chance.randint(1, 4)
                writer.writerow([f"{shop}-{number}", shop, product, quantity, PRICES[product]])


@workflow
def make_orders(shops: list[str] = ["lyon", "oslo", "porto"], rows: int = 200) -> None:  # noqa: B006
    write_files(shops, rows)


@task
def arrived() -> list[str]:
    return [str(path) for path in context().files]


@task(retries=2, retry_delay="1s")
def load(path: str) -> dict[str, int]:
    """Safe to retry: an order that is there already is replaced."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    good = [row for row in rows if row["quantity"].isdigit()]
    with closing(sqlite3.connect(WAREHOUSE, timeout=30)) as database, database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS orders "
            "(id TEXT PRIMARY KEY, shop TEXT, product TEXT, quantity INTEGER, cents INTEGER)"
        )
        database.executemany(
            "REPLACE INTO orders VALUES (:id, :shop, :product, :quantity, :cents)", good
        )
    print(f"{Path(path).name}: {len(good)} of {len(rows)} orders loaded")
    return {"loaded": len(good), "rejected": len(rows) - len(good)}


@task
def add_up(counts: list[dict[str, int]]) -> dict[str, int]:
    return {key: sum(each[key] for each in counts) for key in ("loaded", "rejected")}


@branch
def by_quality(totals: dict[str, int], tolerance: float) -> str:
    share = totals["rejected"] / max(1, totals["loaded"] + totals["rejected"])
    return "flag_for_review" if share > tolerance else "accept"


@task
def accept() -> None:
    print("Few enough rows were rejected.")


@task
def flag_for_review(totals: dict[str, int]) -> None:
    Path("REVIEW.txt").write_text(f"{totals['rejected']} rows were rejected.\n")


@task(run_if="none_failed_min_one_success", outlets=[orders])
def publish() -> None:
    print("The orders table is up to date.")


@workflow(on=FileArrival(INBOX, pattern="*.csv", settle="500ms"))
def ingest(tolerance: float = 0.05) -> None:
    totals = add_up(load.map(arrived()))
    by_quality(totals, tolerance) >> [accept(), flag_for_review(totals)] >> publish()


@task
def revenue_by_shop() -> dict[str, float]:
    with closing(sqlite3.connect(WAREHOUSE, timeout=30)) as database:
        query = "SELECT shop, sum(quantity * cents) / 100.0 FROM orders GROUP BY 1 ORDER BY 2 DESC"
        return dict(database.execute(query))


@task
def write_report(revenue: dict[str, float]) -> None:
    lines = [f"{shop:<8}{euros:>10,.2f} EUR\n" for shop, euros in revenue.items()]
    Path("report.txt").write_text("".join(lines))


@workflow(on=orders)
def report() -> None:
    write_report(revenue_by_shop())
