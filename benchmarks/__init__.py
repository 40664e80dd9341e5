"""Each module's `measure()` yields findings, and whether each meets its target."""
