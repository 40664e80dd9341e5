"""Databricks job files, loaded into specs. None of the code that they name is imported."""
