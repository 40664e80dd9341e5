from unittest.mock import Mock


def test_the_table_that_is_saved_is_the_one_that_is_read():
    spark = Mock()  # starting the real one takes too long; examples/medallion is run on it
    save_orders(spark, "orders.csv")
    count_orders(spark)
    saved = spark.read.csv.return_value.write.saveAsTable
    assert saved.call_args == spark.table.call_args
