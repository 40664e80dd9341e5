# Raw orders become three Delta tables, and a second job starts when the last of them changes.
# It needs Java and `pip install ".[spark]"`, and no settings.
#
# Try: headrace run examples/medallion orders
bundle:
  name: medallion

variables:
  catalog:
    default: shop

resources:
  jobs:
    orders:
      parameters:
        - name: catalog
          default: ${var.catalog}
      tasks:
        - task_key: bronze
          notebook_task:
            notebook_path: src/bronze.py
            base_parameters:
              source: ${workspace.file_path}/data
        - task_key: silver
          depends_on:
            - task_key: bronze
          notebook_task:
            notebook_path: src/silver.py
        - task_key: gold
          depends_on:
            - task_key: silver
          notebook_task:
            notebook_path: src/gold.sql

    announce:
      trigger:
        table_update:
          table_names:
            - ${var.catalog}.gold.revenue
      tasks:
        - task_key: say
          spark_python_task:
            python_file: src/announce.py
            parameters: ["{{job.trigger.table_update.version}}"]
