"""Where the tests find the repository's other files."""

from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
# Answers recorded from other systems. The tests that compare with them skip where they are absent.
CASES = CHECKOUT.parent / "shared" / "cases"
