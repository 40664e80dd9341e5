"""TableUpdate: watching Delta, Iceberg and SQL tables for changes to their rows.

`table_update` is the constructor, and `polling` the source. It asks a reader (`delta`, `iceberg`
or `sql`) for the table's position and changes.
"""
