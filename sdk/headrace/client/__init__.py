"""Headrace from Python, with the verbs of the command line."""
