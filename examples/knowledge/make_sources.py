"""Writes January 2026 of each source into the working directory: api/, catalog.db and feed/."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

DAYS = [f"2026-01-{number:02}" for number in range(1, 32)]

for folder, title in (("api", "Article"), ("feed", "Question")):
    Path(folder).mkdir(exist_ok=True)
    for day in DAYS:
        documents = [{"title": f"{title} of {day}", "text": f"{title} about turbines"}]
        Path(folder, f"{day}.json").write_text(json.dumps(documents))

with closing(sqlite3.connect("catalog.db")) as catalog, catalog:
    catalog.execute("create table if not exists products (day primary key, title, text)")
    catalog.executemany(
        "insert or replace into products values (?, ?, 'Spare parts for turbines')",
        [(day, f"Product of {day}") for day in DAYS],
    )
