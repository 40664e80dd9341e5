"""The built-in kinds of task, each with its constructor, validation and execution.

Like a plug-in, each is built on `headrace.extending`. To add one, write its module here, name it
in `execution/kind_registry.py`, and export its constructor from `headrace/__init__.py`.
"""
