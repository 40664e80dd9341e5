"""Answers the requests that a running operator would send to Airflow's API server."""
