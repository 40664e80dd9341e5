# Databricks notebook source
from databricks.sdk.runtime import dbutils, spark
from delta.tables import DeltaTable

spark.catalog.setCurrentCatalog(dbutils.widgets.get("catalog"))
spark.sql("CREATE TABLE IF NOT EXISTS silver.orders (id INT, country STRING, amount DECIMAL(9, 2))")

# COMMAND ----------

latest = spark.sql("""
    SELECT int(id) AS id, max_by(country, updated) AS country,
           try_cast(max_by(amount, updated) AS DECIMAL(9, 2)) AS amount
    FROM bronze.orders GROUP BY id
""").where("amount IS NOT NULL")

orders = DeltaTable.forName(spark, "silver.orders").alias("old")
merge = orders.merge(latest.alias("new"), "old.id = new.id")
merge.whenMatchedUpdateAll().whenNotMatchedInsertAll().execute()
