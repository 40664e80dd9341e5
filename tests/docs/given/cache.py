from pathlib import Path

from headrace import testing


def test_the_file_is_parsed():
    Path("prices.csv").write_text("item,cents\ntea,450\n")
    assert list(testing.run(prices).tasks["parse"].result.cents) == [450]
