"""Executes an operator in a worker."""
