# Databricks notebook source
# MAGIC %md
# MAGIC A delivery is some CSV files, and then `_SUCCESS`.

# COMMAND ----------

from pathlib import Path

from databricks.sdk.runtime import dbutils

landing = Path(dbutils.widgets.get("landing"))
files = sorted(landing.glob("*.csv"))
last = next(landing.glob("_SUCCESS"), files[-1] if files else landing)

# COMMAND ----------

dbutils.jobs.taskValues.set("file_name", last.name)
dbutils.jobs.taskValues.set("files", [str(file) for file in files])
dbutils.jobs.taskValues.set("orders", sum(len(file.read_text().splitlines()[1:]) for file in files))
