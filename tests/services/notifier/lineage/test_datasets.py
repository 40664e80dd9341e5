import pytest
from openlineage.client.naming import dataset as naming

from headrace_notifier.core.lineage import datasets
from headrace_notifier.core.lineage.datasets import Dataset
from headrace_notifier.lineage.sql_tables import tables_in


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (datasets.at_location("/srv/in/a.csv"), naming.LocalFileSystem("/srv/in/a.csv")),
        (datasets.at_location("file:///srv/in/"), naming.LocalFileSystem("/srv/in")),
        (datasets.at_location("s3a://lake/raw/a.csv"), naming.S3("lake", "raw/a.csv")),
        (datasets.at_location("gcs://lake/raw"), naming.GCS("lake", "raw")),
        (datasets.at_location("hdfs://name:8020/raw"), naming.HDFS("name", "8020", "/raw")),
        (
            datasets.at_location("abfss://box@corp.dfs.core.windows.net/raw"),
            naming.ABFSS("box", "corp", "raw"),
        ),
        (
            datasets.of_topic("clicks", "kafka://a:9092,b:9092", ""),
            naming.Kafka("a", "9092", "clicks"),
        ),
        (
            datasets.in_database("postgresql+psycopg://me:pw@db/shop?sslmode=require", "Orders"),
            naming.Postgres("db", "5432", "shop", "public", "orders"),
        ),
        (
            datasets.in_database("postgres://db:6543/shop", 'Sales."Totals"'),
            naming.Postgres("db", "6543", "shop", "sales", "Totals"),
        ),
        (
            datasets.of_asset("postgres://db/shop/sales/totals", ""),
            naming.Postgres("db", "5432", "shop", "sales", "totals"),
        ),
        (
            datasets.in_database("mariadb://me:pw@db/shop", "other.Orders"),
            naming.MySQL("db", "3306", "other", "Orders"),
        ),
    ],
)
def test_names_are_those_that_the_client_gives(ours, theirs):
    assert ours == Dataset(theirs.get_namespace(), theirs.get_name())


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@db/shop",
        "postgresql://me:x@hunter2@db/shop",
        "postgresql://me:hunter2/hunter2@db/shop",
        "postgresql://me:12/hunter2@db/shop",
        "postgresql://me:hunter2?hunter2@db/shop",
        "postgresql://me:hunter2#hunter2@db/shop",
        "postgresql://db/shop?password=hunter2",
        "postgresql://db/shop?password=x@hunter2",
        "mssql+pyodbc:///?odbc_connect=PWD%3Dhunter2",
        "mssql://db;password=hunter2",
        "sftp://me:hunter2@host/in",
        "sftp://me:hunter2/x@host/in",
        "https://hunter2@host/a.csv?signature=hunter2",
        "abfss://box:hunter2@corp.dfs.core.windows.net/raw",
    ],
)
def test_no_name_has_a_password(url):
    found = (
        datasets.in_database(url, "t"),
        datasets.of_asset(url, ""),
        datasets.in_catalog(url, "t"),
    )
    assert "hunter2" not in repr(found)


def test_tables_are_found_around_parameters_and_statements_that_cannot_be_parsed():
    script = """
        do whatever you like;
        insert into Sales."Totals"
        with recent as (select * from orders where day = {{ ds }} and id in {{ ids }})
        select * from recent join shop.crm.people using (id) where note <> 'from {{ ds }} x';
        delete from `stale`
    """
    assert tables_in(script) == (["orders", "shop.crm.people"], ['"stale"', 'Sales."Totals"'])
    assert tables_in("select '") == tables_in("{% if a %}select * from b{% endif %}") == ([], [])
