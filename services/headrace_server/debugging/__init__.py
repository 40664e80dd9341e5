"""`run --debug` and `debug`: real workers, with this terminal and no time limits."""
