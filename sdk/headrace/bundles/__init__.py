"""A project's code as runners get it: a `selection` of its files, in an `archive`."""
