"""History's tables may change freely, because no other package knows them."""

import re
from pathlib import Path

from headrace.history import fold
from tests.support.paths import CHECKOUT

HISTORY = Path(fold.__file__).parent


def test_only_history_names_its_tables_or_uses_its_database():
    tables = "|".join(re.findall(r"(?:TABLE|VIEW) IF NOT EXISTS (\w+)", fold.SCHEMA))
    use = re.compile(rf"\b(FROM|JOIN|INTO|UPDATE) ({tables})\b|\bhistory(\.\w+)?\._(rows|database)")
    files = [file for top in ("sdk", "services") for file in (CHECKOUT / top).rglob("*.py")]

    folders = {file.parent for file in files if use.search(file.read_text())}

    assert folders == {HISTORY}
