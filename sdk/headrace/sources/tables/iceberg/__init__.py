"""Iceberg tables, in a folder or in a catalog."""
