"""Names that are stored in specs, and so cannot change."""

PRELOAD = "headrace.airflow.preload"  # the module that the fork server for operators imports
CONF = "dag_run_conf"  # the parameter for a run's conf. Not `conf`, which may be one of its keys
DAGS_FOLDER = "dags_folder"  # in a task's config, unless that is the project's root
VERSION = "airflow_version"  # in a task's config, unless it is 3
