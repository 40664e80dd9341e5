"""The dbt kind, and what it must know of a dbt project."""
