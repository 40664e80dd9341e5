# Databricks notebook source
from databricks.sdk.runtime import dbutils, spark

catalog = dbutils.widgets.get("catalog")
raw = spark.read.csv(dbutils.widgets.get("source"), header=True)
raw.write.mode("append").saveAsTable(f"{catalog}.bronze.orders")
