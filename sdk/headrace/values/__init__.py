"""Typed values: turns them into JSON data, and rebuilds them from type annotations.

Data never says which class to import. numpy, pandas, Polars, pyarrow and pydantic are imported
only once a value or an annotation of theirs has turned up.
"""
