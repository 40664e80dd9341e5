"""A cache of what happened, built from the topics. It only records, and decides nothing.

`fold.py` writes the tables, and `local_copy.History` is the way in to the queries, which are in a
file for each subject. No other package knows the tables.
"""
