"""The fields that Headrace does not act on: UNUSED ones get a warning, REFUSED ones an error."""

CLUSTERS = (
    "Tasks run on Headrace's runners, so cluster settings other than spark_env_vars and spark_conf "
    "are unused: {}."
)
_ACCESS = "Access settings are unused, as tasks run as the runner's user: {}."
WORKSPACE = "Settings of the workspace are unused: {}."
STREAMING = "Streaming backlogs are not measured, so these are unused: {}."

UNUSED = {
    **dict.fromkeys(
        (
            *("existing_cluster_id", "compute"),
            *("performance_target", "budget_policy_id", "usage_policy_id"),
            *("client", "environment_version", "base_environment", "disable_auto_optimization"),
            *("maintenance_window", "on_maintenance_start", "on_maintenance_complete"),
            "duration_target",
        ),
        CLUSTERS,
    ),
    **dict.fromkeys(("permissions", "run_as", "access_control_list"), _ACCESS),
    **dict.fromkeys(
        ("edit_mode", "deployment", "format", "lifecycle", "parent_path", "git_snapshot"), WORKSPACE
    ),
    **dict.fromkeys(("job_source", "run_as_repl", "id", "url", "modified_status"), WORKSPACE),
    "on_streaming_backlog_exceeded": STREAMING,
    "sparse_checkout": "The whole commit is fetched, so this is unused: {}.",
}

# The Databricks CLI drops any value of the wrong shape, with a warning. We do so only for these,
# as the job does the same work without them.
DISPENSABLE = {
    *("description", "tags", "health", "notification_settings"),
    *("email_notifications", "webhook_notifications"),
    *("on_start", "on_success", "on_failure", "on_duration_warning_threshold_exceeded"),
}

REFUSED = {
    **dict.fromkeys(("model", "sql_condition"), "It needs a workspace."),
    **dict.fromkeys(("maven", "cran", "egg"), "Name a jar or a whl instead."),
    **dict.fromkeys(
        (
            *("notebook_params", "python_params", "python_named_params", "jar_params"),
            *("sql_params", "spark_submit_params", "pipeline_params", "dbt_commands"),
        ),
        "Use job_parameters.",
    ),
    **dict.fromkeys(
        (
            *("refresh_selection", "full_refresh_selection"),
            *("refresh_flow_selection", "reset_checkpoint_selection"),
        ),
        "The workflow that stands for a pipeline runs whole.",
    ),
    "overrides": "A triggered run takes the defaults of the job's parameters.",
    "files": "Give the values under `variables`.",
}
