"""Runs files written for Airflow 2 on Airflow 3's library, with Airflow 2's meaning.

spellings      the tables of what Airflow 3 renamed or removed. It needs no Airflow
detection      which version a file is written for. It needs no Airflow
dialect        puts the rest in place, and a version in force
versions       which version a DAG has, and which is in force
imports        serves the old modules and names
dags           a DAG's old arguments, defaults and attributes
calls          operators' old arguments, and functions that behaved differently
task_instance  the old context, `ti`, `dag_run` and `xcom_pull`
replacements   what has no counterpart in Airflow 3, such as `days_ago`
sql_operators  `PostgresOperator` and its like

An old name or argument works in any file, as Airflow 3 would only have refused it. Whatever has
another meaning in Airflow 3 applies only to a DAG or file of version 2.
"""
