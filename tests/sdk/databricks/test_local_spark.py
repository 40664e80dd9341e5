"""The catalog, Delta and mapped paths, in real Spark. Each JVM is slow, so one does a lot."""

import json
from threading import Thread

from deltalake import DeltaTable

from tests.sdk.databricks.code_files import source
from tests.sdk.databricks.tasks import script, typed
from tests.support.site import results, states
from tests.support.spark import real_spark, starts_spark  # noqa: F401

SETTINGS = """
[databricks.paths]
"/Volumes/dev/shop/landing" = "../landing"
"dbfs:/mnt/lake" = "../lake"
"""
WRITE = """
from pyspark.sql import SparkSession

delta = "io.delta.sql.DeltaSparkSessionExtension"
spark = SparkSession.builder.config("spark.sql.extensions", delta).getOrCreate()
dbutils.fs.put("/Volumes/dev/shop/landing/a.csv", "id\\n1\\n2")
assert not spark.catalog.tableExists("dev.shop.orders")
spark.sql("CREATE CATALOG IF NOT EXISTS dev COMMENT 'for trying'")
spark.sql("CREATE SCHEMA dev.shop")
spark.sql("CREATE VOLUME IF NOT EXISTS dev.shop.landing")
spark.read.csv("/Volumes/dev/shop/landing", header=True).write.saveAsTable("dev.shop.orders")
spark.range(5).write.format("parquet").saveAsTable("shop.orders")
by_half = spark.range(4).selectExpr("id", "id % 2 AS half").write.partitionBy("half")
by_half.format("parquet").saveAsTable("`my-own`.raw.old")
spark.sql("ALTER TABLE `my-own`.raw.old RENAME TO `my-own`.raw.new")
spark.sql("ALTER TABLE `my-own`.raw.new ADD COLUMN note STRING")
spark.sql("CREATE TABLE dev.shop.gone LIKE shop.orders")
spark.sql("DROP TABLE dev.shop.gone")
spark.sql("USE CATALOG IDENTIFIER(:name)", args={"name": "dev"})
spark.sql("USE SCHEMA shop")
spark.sql("CREATE VIEW big AS SELECT * FROM shop.orders WHERE id > 1")
spark.sql("CREATE FUNCTION twice(n INT) RETURNS INT RETURN 2 * n")
spark.sql("CREATE TABLE log (id BIGINT) LOCATION 'dbfs:/mnt/lake/log'")
stream = spark.readStream.schema("id INT").csv("dbfs:/Volumes/dev/shop/landing", header=True)
stream = stream.writeStream.option("checkpointLocation", "/mnt/lake/checkpoint")
stream.trigger(availableNow=True).toTable("dev.shop.streamed").awaitTermination()
dbutils.notebook.exit([spark.catalog.currentCatalog(), spark.catalog.currentDatabase()])
"""
APPEND = """
import sys
from marks import gate

assert spark.catalog.tableExists("dev.shop.log")
gate(sys.argv[1])
spark.range(1).write.format("parquet").saveAsTable(f"dev.own.{sys.argv[1]}")
for _ in range(4):
    spark.range(1).write.mode("append").saveAsTable("dev.shop.log")
"""
ANSWERS = {
    "SELECT count(*) FROM dev.shop.orders": [2],
    "SELECT count(*) FROM main.shop.orders": [5],
    "SELECT count(note) + count(*) FROM `my-own`.raw.new WHERE half = 1": [2],
    "WITH a AS (SELECT * FROM dev.shop.big) SELECT (SELECT count(*) FROM a)": [1],
    "SELECT dev.shop.twice(max(dev.shop.streamed.id)) FROM dev.shop.streamed": [4],
    "SELECT count(*) FROM IDENTIFIER('dev' || '.shop.log')": [8],
    "SELECT count(*) FROM delta.`/mnt/lake/log`": [8],
    "DESCRIBE HISTORY dev.shop.orders": [0],
    "SELECT current_catalog()": ["main"],
    "SHOW SCHEMAS IN dev": ["default", "own", "shop"],
}
READ = f"""
import json
answers = {{query: [row[0] for row in spark.sql(query).collect()] for query in {list(ANSWERS)}}}
answers["tables"] = [table.name for table in spark.catalog.listTables("dev.own")]
spark.range(1).createOrReplaceTempView("mine")
answers["child"] = dbutils.notebook.run("child", 0)
dbutils.jobs.taskValues.set("answers", json.dumps(answers))
spark.sql("SELECT 'shown' || 'here'").display()
spark.read.csv("dbfs:/unmapped/a.csv")
"""
CHILD = """
seen = [spark.catalog.tableExists(name) for name in ("mine", "dev.shop.orders")]
dbutils.notebook.exit(seen)
"""


@starts_spark
def test_tables_outlast_their_task_and_run_and_parallel_tasks_share_them(site):
    site.write("headrace.toml", SETTINGS)
    for name, code in {"write": WRITE, "append": APPEND, "read": READ, "child": CHILD}.items():
        site.write(f"{name}.py", source(code))
    gates = {name: site.gate(name) for name in ("left", "right")}
    appends = [script(name, "write", file="append.py", args=[name]) for name in gates]
    jobs = {
        "write": {"tasks": [script("write", file="write.py"), *appends]},
        "read": {"tasks": [typed("read", "notebook_task", notebook_path="read.py")]},
    }
    site.write("databricks.yml", json.dumps({"resources": {"jobs": jobs}}))

    def open_gates():
        for gate in gates.values():
            gate.wait_for_task()  # so both have the catalog open
        for gate in gates.values():
            gate.open()

    Thread(target=open_gates, daemon=True).start()  # a task that fails never reaches its gate
    first = json.loads(site.popen("run", site.project, "write", "--json").stdout.read())
    errors = [task["error"] for task in first["tasks"].values()]
    assert set(states(first).values()) == {"success"}, errors
    assert results(first)["write"] == "['dev', 'shop']"
    assert DeltaTable(site.folder / ".catalog/tables/dev.shop.log").version() == 8
    assert not (site.folder / ".catalog/tables/dev.shop.gone").is_symlink()

    done = site.cli("run", site.project, "read", "--json", status=1)
    read = json.loads(done.stdout)["tasks"]["read"]
    others = {"tables": ["left", "right"], "child": "[False, True]"}
    assert json.loads(read["values"]["answers"]) == ANSWERS | others, read["error"]
    assert "|shownhere" in done.stderr
    assert "dbfs:/unmapped/a.csv is in a workspace" in read["error"]
    assert "Py4J" not in read["error"]
