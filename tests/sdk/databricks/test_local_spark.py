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


LIKE_NAMES = """
import json
from delta.tables import DeltaTable

def ids(query):
    return [row[0] for row in spark.sql(query).collect()]

for number, catalog in enumerate(["main", "dev"]):
    spark.sql(f"USE CATALOG {catalog}")
    for name in ("shop.orders", "json.orders"):
        table = name if number else f"main.{name}"
        spark.range(number, number + 1).write.mode("overwrite").saveAsTable(table, "parquet")
    query = "SELECT max(id) FROM shop.orders"
    spark.sql(f"CREATE FUNCTION shop.top() RETURNS BIGINT RETURN 0 + ({query})")
    spark.sql(f"CREATE FUNCTION shop.rows() RETURNS TABLE (id BIGINT) RETURN {query}")
spark.sql("CACHE TABLE cached AS SELECT * FROM shop.orders")
seen = {"cached": ids("FROM cached")}
seen["json"] = ids("FROM main.json.orders") + ids("FROM json.orders")
seen["main's"] = ids("SELECT main.shop.top()") + ids("FROM main.shop.rows()")
spark.range(1).write.saveAsTable("main.shop.log")
seen["detail"] = DeltaTable.forName(spark, "main.shop.log").detail().first().location[-12:]
spark.sql("USE CATALOG main")
seen["dev's"] = ids("SELECT dev.shop.top()") + ids("FROM dev.shop.rows()")
dbutils.notebook.exit(json.dumps(seen))
"""


def run_script(site, code):
    site.write("t.py", source(code))
    jobs = {"job": {"tasks": [script("t", file="t.py")]}}
    site.write("databricks.yml", json.dumps({"resources": {"jobs": jobs}}))
    document = json.loads(site.popen("run", site.project, "job", "--json").stdout.read())
    assert states(document) == {"t": "success"}, document["tasks"]["t"]["error"]
    return json.loads(results(document)["t"])


@starts_spark
def test_a_name_never_leads_to_the_like_table_of_another_catalog(site):
    assert run_script(site, LIKE_NAMES) == {
        "cached": [1],
        "json": [0, 1],
        "main's": [0, 0],
        "dev's": [1, 1],
        "detail": "/shop.db/log",
    }
