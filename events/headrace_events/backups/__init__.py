"""Copies an installation to a file, and from a file to an empty bus.

Every record keeps its partition, its offset and its time. So whatever refers to a record, in any
message or row of state, stays true without this package knowing of it.
"""
