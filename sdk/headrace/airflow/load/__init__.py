"""From DAG files to specs."""
