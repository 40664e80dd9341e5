"""Headrace from Python, with the verbs of the command line.

`verbs/` declares each verb once, as `verb_decorator.py` explains. `AsyncClient` and `Client` carry
them out on the bus (`bus/`) or through a console (`http/`).
"""
