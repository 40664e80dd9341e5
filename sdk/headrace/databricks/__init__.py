"""Databricks job files, loaded into specs. None of the code that they name is imported.

job_files, loader  find a project's job files, and load them into a `LoadedJobs`
parsing/           YAML and JSON, field by field
asset_bundles/     a bundle's includes, targets and variables
jobs_api           the Jobs API's JSON
job/               one job to a spec
kind               executes the types of task that no other kind covers
"""
