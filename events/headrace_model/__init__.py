"""The workflow model: plain data and pure rules, with no I/O, clock or randomness."""
